//! Samples, and the tables that are made of them.

use std::fmt;

/// Repeated measurements of one thing.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100) - 1]
    }
}

/// Three significant digits.
pub fn round(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) };
    format!("{value:.*}", decimals as usize)
}

/// The median, and the range.
impl fmt::Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [least, most] =
            [f64::min, f64::max].map(|pick| round(self.0.iter().copied().reduce(pick).unwrap()));
        match least == most {
            true => write!(out, "{least}"),
            false => write!(out, "{} ({least}–{most})", round(self.median())),
        }
    }
}

/// Runs `measure` for each of `subjects` in turn, `rounds` times, so that a change in the machine's
/// load hits all alike. Returns each subject's samples of each figure. `ROUNDS` overrules the number.
pub fn in_turn<S: Copy, const SUBJECTS: usize, const FIGURES: usize>(
    rounds: usize,
    subjects: [S; SUBJECTS],
    mut measure: impl FnMut(S) -> [f64; FIGURES],
) -> [[Samples; FIGURES]; SUBJECTS] {
    let mut all = subjects.map(|_| [(); FIGURES].map(|()| Samples::default()));
    for _ in
        0..std::env::var("ROUNDS").map_or(rounds, |text| text.parse().expect("ROUNDS is a number"))
    {
        for (&subject, samples) in subjects.iter().zip(&mut all) {
            let figures = measure(subject);
            eprintln!("    {}", figures.map(round).join("  "));
            samples.iter_mut().zip(figures).for_each(|(samples, figure)| samples.0.push(figure));
        }
    }
    all
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    fn verdict(self, value: f64) -> String {
        let (sign, bound, is_met) = match self {
            Self::AtLeast(bound) => ('≥', bound, value >= bound),
            Self::AtMost(bound) => ('≤', bound, value <= bound),
        };
        format!(
            "{sign} {}{}",
            (bound * 100.0).round() / 100.0,
            if is_met { "" } else { ", **missed**" }
        )
    }
}

pub struct Comparison {
    pub work: String,
    pub ours: Samples,
    pub peer: &'static str,
    pub theirs: Samples,
    /// For ours divided by theirs.
    pub target: Target,
}

impl Comparison {
    pub fn ratio(&self) -> f64 {
        self.ours.median() / self.theirs.median()
    }
}

#[derive(Default)]
pub struct Report {
    pub comparisons: Vec<Comparison>,
    figures: Vec<(String, Samples, Option<Target>)>,
    series: Vec<(&'static str, Vec<(String, f64)>)>,
}

impl Report {
    pub fn compare(
        &mut self,
        work: &str,
        ours: &Samples,
        (peer, theirs): (&'static str, &Samples),
        target: Target,
    ) {
        self.comparisons.push(Comparison {
            work: work.into(),
            ours: ours.clone(),
            peer,
            theirs: theirs.clone(),
            target,
        });
    }

    pub fn figure(&mut self, what: &str, samples: &Samples, target: Option<Target>) {
        self.figures.push((what.into(), samples.clone(), target));
    }

    pub fn series(&mut self, what: &'static str, points: impl IntoIterator<Item = (String, f64)>) {
        self.series.push((what, points.into_iter().collect()));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if !self.comparisons.is_empty() {
            writeln!(
                out,
                "| Work | virtgpud | Against | Theirs | Ratio | Target |\n|---|---|---|---|---|---|"
            )?;
        }
        for row @ Comparison { work, ours, peer, theirs, target } in &self.comparisons {
            writeln!(
                out,
                "| {work} | {ours} | {peer} | {theirs} | {} | {} |",
                round(row.ratio()),
                target.verdict(row.ratio())
            )?;
        }
        if !self.figures.is_empty() {
            writeln!(out, "\n| Figure | Value | Target |\n|---|---|---|")?;
        }
        for (what, samples, target) in &self.figures {
            let verdict = target.map(|target| target.verdict(samples.median())).unwrap_or_default();
            writeln!(out, "| {what} | {samples} | {verdict} |")?;
        }
        if !self.series.is_empty() {
            writeln!(out, "\n| Cost | As the work grows |\n|---|---|")?;
        }
        for (what, points) in &self.series {
            let points: Vec<_> =
                points.iter().map(|(at, cost)| format!("{at}: {}", round(*cost))).collect();
            writeln!(out, "| {what} | {} |", points.join("; "))?;
        }
        Ok(())
    }
}
