//! The image's files as a tree in memory, to which the layers are applied one by one.
//!
//! A whiteout hides only what lower layers have, wherever it stands in its own layer. Each node
//! therefore notes the last layer that wrote to it, or to anything in it.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use backhand::NodeHeader;

use super::budget::Budget;
use crate::limits::{MAX_DEPTH, MAX_FILE_NAME_BYTES, MAX_LINKS, MAX_PATH_BYTES};
use crate::quote::quote;
use crate::spool::Extent;

/// An index into the tree's nodes.
pub type NodeId = usize;
pub const ROOT: NodeId = 0;
/// The owner and mode of a folder that has no entry of its own.
const IMPLIED_FOLDER: NodeHeader = NodeHeader { permissions: 0o755, uid: 0, gid: 0, mtime: 0 };

#[derive(Clone)]
pub enum Kind {
    Folder(BTreeMap<Box<[u8]>, NodeId>),
    /// A regular file, with the place of its contents in the spool.
    File(Extent),
    Symlink(Rc<[u8]>),
    CharacterDevice(u32),
    BlockDevice(u32),
    Fifo,
}

impl Kind {
    pub fn empty_folder() -> Self {
        Self::Folder(BTreeMap::new())
    }

    fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }
}

pub struct Node {
    pub header: NodeHeader,
    pub kind: Kind,
    parent: NodeId,
    depth: usize,
    path_bytes: usize,
    written_by: usize,
    /// The last layer that hid this folder's lower contents. A layer need not do that twice.
    emptied_by: usize,
}

/// What a lookup does about a folder that is missing.
#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Create,
    GiveUp,
}

pub struct Tree<'a> {
    /// A node that has been replaced or hidden stays here, but no folder lists it.
    nodes: Vec<Node>,
    /// The number of the current layer, from 1.
    layer: usize,
    budget: &'a Budget,
}

impl<'a> Tree<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        let root = Node {
            header: IMPLIED_FOLDER,
            kind: Kind::empty_folder(),
            parent: ROOT,
            depth: 0,
            path_bytes: 0,
            written_by: 0,
            emptied_by: 0,
        };
        Self { nodes: vec![root], layer: 0, budget }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    pub fn begin_layer(&mut self) {
        self.layer += 1;
    }

    /// Puts a node at `path`. A folder is merged with a folder; anything else replaces what is there.
    pub fn insert(&mut self, path: &[&[u8]], header: NodeHeader, kind: Kind) -> Result<()> {
        let Some((name, parent)) = path.split_last() else {
            ensure!(kind.is_folder(), "the root must be a folder");
            self.nodes[ROOT].header = header;
            return Ok(());
        };
        let parent = self.folder(parent, Missing::Create)?.context("its parent is not a folder")?;
        match self.child(parent, name) {
            Some(old) if kind.is_folder() && self.nodes[old].kind.is_folder() => {
                self.nodes[old].header = header;
                self.mark_written(old);
            }
            _ => drop(self.add(parent, name, header, kind)?),
        }
        Ok(())
    }

    /// What a hard link to `path` stands for.
    pub fn copy_of(&mut self, path: &[&[u8]]) -> Result<(NodeHeader, Kind)> {
        let (name, parent) = path.split_last().context("it is a hard link to a folder")?;
        let found = self.folder(parent, Missing::GiveUp)?.and_then(|it| self.child(it, name));
        let Some(found) = found else {
            bail!("it is a hard link to {}, which is missing", quote(path.join(&b'/')));
        };
        let node = &self.nodes[found];
        ensure!(!node.kind.is_folder(), "it is a hard link to a folder");
        Ok((node.header, node.kind.clone()))
    }

    /// Applies a whiteout for `name` in the folder at `parent`.
    pub fn hide(&mut self, parent: &[&[u8]], name: &[u8]) -> Result<()> {
        let Some(parent) = self.folder(parent, Missing::GiveUp)? else { return Ok(()) };
        let Some(hidden) = self.child(parent, name) else { return Ok(()) };
        if self.nodes[hidden].written_by == self.layer {
            self.remove_lower_contents(hidden);
        } else if let Kind::Folder(children) = &mut self.nodes[parent].kind {
            children.remove(name);
        }
        Ok(())
    }

    /// Applies an opaque whiteout in the folder at `path`.
    pub fn hide_contents(&mut self, path: &[&[u8]]) -> Result<()> {
        if let Some(folder) = self.folder(path, Missing::Create)? {
            self.remove_lower_contents(folder);
        }
        Ok(())
    }

    fn remove_lower_contents(&mut self, folder: NodeId) {
        let node = &mut self.nodes[folder];
        let Kind::Folder(children) = &mut node.kind else { return };
        if mem::replace(&mut node.emptied_by, self.layer) == self.layer {
            return;
        }
        let mut children = mem::take(children);
        children.retain(|_, child| self.nodes[*child].written_by == self.layer);
        children.values().for_each(|&child| self.remove_lower_contents(child));
        self.nodes[folder].kind = Kind::Folder(children);
    }

    /// Finds the folder at `path`. Links lead where they would in a chroot.
    fn folder(&mut self, path: &[&[u8]], missing: Missing) -> Result<Option<NodeId>> {
        self.budget.name_bytes.charge(path.len() as u64)?;
        self.walk(ROOT, &mut path.iter().copied(), missing, &mut 0)
    }

    fn walk(
        &mut self,
        mut current: NodeId,
        names: &mut dyn Iterator<Item = &[u8]>,
        missing: Missing,
        links_followed: &mut usize,
    ) -> Result<Option<NodeId>> {
        for name in names {
            let next = match (name, self.child(current, name)) {
                (b"" | b".", _) => current,
                (b"..", _) => self.nodes[current].parent,
                (_, Some(child)) => child,
                (_, None) if missing == Missing::GiveUp => return Ok(None),
                (_, None) => {
                    self.budget.entries.charge(1)?;
                    self.add(current, name, IMPLIED_FOLDER, Kind::empty_folder())?
                }
            };
            current = match &self.nodes[next].kind {
                Kind::Folder(_) => next,
                Kind::Symlink(target) => {
                    *links_followed += 1;
                    ensure!(*links_followed <= MAX_LINKS, "its path has a loop of links");
                    self.budget.name_bytes.charge(target.len() as u64)?;
                    let target = target.clone();
                    let start = if target.starts_with(b"/") { ROOT } else { current };
                    let mut names = target.split(|&byte| byte == b'/');
                    match self.walk(start, &mut names, missing, links_followed)? {
                        Some(folder) => folder,
                        None => return Ok(None),
                    }
                }
                _ => return Ok(None),
            };
        }
        Ok(Some(current))
    }

    fn child(&self, folder: NodeId, name: &[u8]) -> Option<NodeId> {
        let Kind::Folder(children) = &self.nodes[folder].kind else { return None };
        children.get(name).copied()
    }

    fn add(
        &mut self,
        parent: NodeId,
        name: &[u8],
        header: NodeHeader,
        kind: Kind,
    ) -> Result<NodeId> {
        let depth = self.nodes[parent].depth + 1;
        let path_bytes = self.nodes[parent].path_bytes + 1 + name.len();
        ensure!(name.len() <= MAX_FILE_NAME_BYTES, "a name has over {MAX_FILE_NAME_BYTES} bytes");
        ensure!(path_bytes <= MAX_PATH_BYTES, "its path has over {MAX_PATH_BYTES} bytes");
        ensure!(depth <= MAX_DEPTH, "it lies more than {MAX_DEPTH} folders deep");
        let target_bytes = if let Kind::Symlink(target) = &kind { target.len() } else { 0 };
        self.budget.name_bytes.charge((path_bytes + target_bytes) as u64)?;

        let id = self.nodes.len();
        let node = Node { header, kind, parent, depth, path_bytes, written_by: 0, emptied_by: 0 };
        self.nodes.push(node);
        if let Kind::Folder(children) = &mut self.nodes[parent].kind {
            children.insert(name.into(), id);
        }
        self.mark_written(id);
        Ok(id)
    }

    /// Marks a node and the folders above it. The root is its own parent, so the loop ends there.
    fn mark_written(&mut self, mut id: NodeId) {
        while self.nodes[id].written_by != self.layer {
            self.nodes[id].written_by = self.layer;
            id = self.nodes[id].parent;
        }
    }
}
