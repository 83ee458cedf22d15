//! Bringing a session's guest up by the quickest way: from the user's file, from a template, or by a boot that
//! leaves a template for the next time.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};
use virtgpud_base::limits::CHILD_POLL;
use virtgpud_control::{AgentStatus, HeadStatus, Status};
use virtgpud_saved::SavedVm;

use crate::arrival::cannot_restore;
use crate::bare_guest;
use crate::early_exit::EarlyExit;
use crate::limits::BOOT_DEADLINE;
use crate::machine::{Beginning, Machine};
use crate::session::Session;
use crate::template::{Template, TemplateKind};

impl Session {
    /// Returns once a new machine's guest takes commands.
    pub(crate) async fn bring_up(&mut self) -> Result<()> {
        if let Some((path, file)) = self.saved.clone() {
            return self.restore(file).await.with_context(|| cannot_restore(&path));
        }
        if self.template_kind() == Some(TemplateKind::Bare) && self.open_template().is_none() {
            self.make_bare_template().await?;
        }
        if let Some((kind, file)) = self.template_kind().zip(self.open_template()) {
            match self.begin_from_template(kind, file).await {
                Err(cause) if !is_users_wish(&cause) => {
                    self.log
                        .add(format!("virtgpud: the template has failed: {cause:#}\n").as_bytes());
                    self.template.iter_mut().for_each(Template::remove);
                }
                outcome => return outcome,
            }
        }
        self.boot_until_settings(Beginning::Boot).await?;
        if self.template_kind() == Some(TemplateKind::Whole) {
            self.make_whole_template().await?;
        }
        self.finish_boot().await
    }

    fn template_kind(&self) -> Option<TemplateKind> {
        self.template.as_ref().map(|template| template.kind)
    }

    fn open_template(&mut self) -> Option<Arc<File>> {
        self.template.as_mut()?.open()
    }

    async fn replace_machine(&mut self, beginning: Beginning) -> Result<&mut Machine> {
        self.stop_machine().await;
        let machine = Machine::start(&self.spec, beginning, &self.backend, &self.link, &self.log);
        Ok(self.machine.insert(machine.await?))
    }

    async fn restore(&mut self, file: Arc<File>) -> Result<()> {
        let machine = self.replace_machine(Beginning::Saved(SavedVm::open(file).await?)).await?;
        machine.notify(Vec::new()).await?;
        self.wait_until_ready().await
    }

    async fn begin_from_template(&mut self, kind: TemplateKind, file: Arc<File>) -> Result<()> {
        self.replace_machine(Beginning::Template(kind, SavedVm::open(file).await?)).await?;
        self.finish_boot().await
    }

    /// Boots as far as a template goes.
    async fn boot_until_settings(&mut self, beginning: Beginning) -> Result<()> {
        self.replace_machine(beginning).await?;
        let link = self.link.clone();
        self.wait_for_boot(link.wants_settings()).await
    }

    async fn finish_boot(&mut self) -> Result<()> {
        let settings = self.spec.settings(&self.backend.status)?;
        self.machine.as_mut().context("there is no guest")?.notify(settings).await?;
        self.wait_until_ready().await
    }

    async fn wait_until_ready(&mut self) -> Result<()> {
        let link = self.link.clone();
        self.wait_for_boot(link.ready()).await
    }

    async fn wait_for_boot(&mut self, stage: impl Future<Output = ()>) -> Result<()> {
        let too_slow = |_| anyhow!("the guest has not booted in {BOOT_DEADLINE:?}");
        self.guard(async { timeout(BOOT_DEADLINE, stage).await.map_err(too_slow) }).await
    }

    /// Boots a guest only to save it. If the cache cannot take it, that is no error.
    async fn make_bare_template(&mut self) -> Result<()> {
        let Some(Ok((mut file, _))) = self.template.as_ref().map(Template::create) else {
            return Ok(());
        };
        self.boot_until_settings(Beginning::BareBoot).await?;
        let machine = self.machine.as_ref().context("there is no guest")?;
        let (folder, ram) = (machine.folder.clone(), machine.ram.0.clone());
        let saving = async {
            bare_guest::save(&folder, &ram, &file.file).await?;
            Ok(file.publish()?)
        };
        self.try_saving(saving).await
    }

    /// Saves the guest, which goes on. If the cache cannot take it, that is no error.
    async fn make_whole_template(&mut self) -> Result<()> {
        let Some(Ok((mut file, path))) = self.template.as_ref().map(Template::create) else {
            return Ok(());
        };
        self.wait_for_desktop().await?;
        let client = self.backend.client.clone();
        let saving = async {
            client.write_copy(&file.file, &path, |_| {}).await?;
            Ok(file.publish()?)
        };
        self.try_saving(saving).await
    }

    async fn try_saving(&mut self, saving: impl Future<Output = Result<()>>) -> Result<()> {
        if let Err(cause) = self.guard(async { Ok(saving.await) }).await? {
            self.log.add(format!("virtgpud: no template was saved: {cause:#}\n").as_bytes());
        }
        Ok(())
    }

    /// Waits until the guest's desktop, if it has one, shows a picture, and its agent has connected.
    ///
    /// Weston takes clients before it has drawn, and the pointer has no place on a dark screen.
    pub async fn wait_for_desktop(&mut self) -> Result<()> {
        let client = self.backend.client.clone();
        let has_desktop = self.spec.desktop.is_some();
        let is_dark = |head: &HeadStatus| head.mode.is_some() && head.picture.is_none();
        let is_starting = |status: Status| {
            status.agent != AgentStatus::Connected || status.heads.first().is_some_and(is_dark)
        };
        let shown = timeout(BOOT_DEADLINE, async {
            while has_desktop && is_starting(client.status().await?) {
                sleep(CHILD_POLL).await;
            }
            Ok(())
        });
        let too_slow = |_| anyhow!("the desktop has shown nothing in {BOOT_DEADLINE:?}");
        self.guard(async { shown.await.map_err(too_slow)? }).await
    }
}

fn is_users_wish(cause: &anyhow::Error) -> bool {
    matches!(cause.downcast_ref(), Some(EarlyExit::Signal(_) | EarlyExit::Stopped))
}
