//! Limiting the rate of each visitor's events, with a token bucket.

use std::collections::HashMap;
use std::time::Instant;

use crate::limits::{AUDIT_BURST, AUDIT_REFILL, AUDIT_REFILL_PERIOD};

/// The budgets by their visitors' names. One that is full again is forgotten.
#[derive(Default)]
pub struct Budgets(HashMap<String, Budget>);

/// How many events one visitor may still put on record.
struct Budget {
    left: u32,
    refilled_at: Instant,
}

impl Budgets {
    /// Takes one event from a visitor's budget. Returns `false` if there is none left.
    pub fn try_charge(&mut self, visitor: &str, now: Instant) -> bool {
        self.0.retain(|_, budget| {
            budget.refill(now);
            budget.left < AUDIT_BURST
        });
        let full = Budget { left: AUDIT_BURST, refilled_at: now };
        let budget = self.0.entry(visitor.into()).or_insert(full);
        if budget.left == 0 {
            return false;
        }
        budget.left -= 1;
        true
    }
}

impl Budget {
    fn refill(&mut self, now: Instant) {
        let periods = (now - self.refilled_at).div_duration_f64(AUDIT_REFILL_PERIOD) as u32;
        self.left = self.left.saturating_add(periods.saturating_mul(AUDIT_REFILL)).min(AUDIT_BURST);
        self.refilled_at += AUDIT_REFILL_PERIOD * periods;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visitor_gets_one_burst_and_then_a_refill_in_each_period() {
        let mut budgets = Budgets::default();
        let start = Instant::now();
        let mut spend_all = |visitor, now| {
            std::iter::repeat_with(|| budgets.try_charge(visitor, now)).take_while(|&ok| ok).count()
                as u32
        };
        assert_eq!(spend_all("kim", start), AUDIT_BURST);
        assert_eq!(spend_all("lee", start), AUDIT_BURST);
        assert_eq!(spend_all("kim", start + AUDIT_REFILL_PERIOD / 2), 0);
        assert_eq!(spend_all("kim", start + AUDIT_REFILL_PERIOD * 2), 2 * AUDIT_REFILL);
    }
}
