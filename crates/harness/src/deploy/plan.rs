//! Compares what is recorded, what is there and what is wanted.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use ostler_core::{Context, Error, ErrorKind, Result, text::grouped};

use super::{
    Action, Change, Host, Outcome,
    host::{CODEX_READS, Wanted},
    record::{Deployed, Piece, RECORD, Record, fingerprint},
    slot::{Slot, is_blank},
    workspace::{Edit, Workspace},
};
use crate::{
    Problem, Problems,
    tree::{File, sha256},
};

const REPLACED: &str = ".ostler/replaced";

type Place = (String, Slot);

pub(super) struct Plan {
    folder: PathBuf,
    pub workspace: Workspace,
    pub record: Record,
    pub notes: Vec<String>,
    record_path: String,
    /// The harness's pieces as they were recorded.
    earlier: Option<Deployed>,
    /// Files that are ours from end to end.
    whole: BTreeSet<String>,
    problems: Problems,
    found_edits: bool,
}

impl Plan {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut workspace = Workspace::open(folder).cannot(format_args!("use {} as a workspace", folder.display()))?;
        let mut read = || {
            let path = workspace.resolve(RECORD)?;
            Ok((Record::parse(workspace.file(&path)?.before.as_ref())?, path))
        };
        let (record, record_path) = read().map_err(|problem: Problem| problem.under(folder))?;
        Ok(Self {
            folder: folder.into(),
            workspace,
            record,
            notes: Vec::new(),
            whole: [record_path.clone()].into(),
            record_path,
            earlier: None,
            problems: Problems::default(),
            found_edits: false,
        })
    }

    /// Stages `wants`, and the removal of every recorded piece that is neither wanted nor still in `deployed`.
    pub fn place(&mut self, id: &str, mut deployed: Deployed, wants: Vec<(Host, Wanted)>, force: bool) {
        self.earlier = self.record.harnesses.remove(id);
        let place = |piece: &Piece| (piece.path.clone(), piece.slot.clone());
        let mut recorded = BTreeMap::<Place, Vec<String>>::new();
        for piece in self.earlier.iter().flat_map(|earlier| &earlier.pieces) {
            // What a link has since taken the place of is gone, and the link's target was never ours.
            if self.workspace.resolve(&piece.path).is_ok_and(|real| real == piece.path) {
                recorded.entry(place(piece)).or_default().push(piece.fingerprint.clone());
            }
        }
        deployed.pieces.iter().for_each(|kept| drop(recorded.remove(&place(kept))));
        let others =
            self.record.harnesses.iter().flat_map(|(id, other)| other.pieces.iter().map(move |piece| (piece, id)));
        let others: BTreeMap<_, _> = others.map(|(piece, id)| (place(piece), id.clone())).collect();

        let mut wanted = BTreeMap::<Place, (BTreeSet<Host>, File)>::new();
        for (host, Wanted { path, slot, content }) in wants {
            let Some(path) = self.problems.keep(self.workspace.resolve(&path)) else { continue };
            wanted.entry((path, slot)).or_insert((BTreeSet::new(), content)).0.insert(host);
        }
        for (place, known) in recorded.iter().filter(|(place, _)| !wanted.contains_key(place)) {
            let staged = self.stage(place, known, None, force);
            self.problems.keep(staged);
        }
        for (place, (hosts, content)) in wanted {
            let staged = match others.get(&place) {
                Some(other) => {
                    Err(Problem::new(&place.0, format!("belongs to the harness {other}; rename one of the two")))
                }
                None => self.stage(&place, recorded.get(&place).map_or(&[], Vec::as_slice), Some(&content), force),
            };
            if self.problems.keep(staged) == Some(true) {
                let (fingerprint, (path, slot)) = (fingerprint(&place.1, &content), place);
                deployed.pieces.push(Piece { path, slot, hosts, fingerprint });
            }
        }
        if !deployed.hosts.is_empty() {
            self.record.harnesses.insert(id.into(), deployed);
        }
    }

    /// Whether the slot is ours afterwards: it is not if the user has the same there already.
    fn stage(
        &mut self,
        (path, slot): &Place,
        known: &[String],
        content: Option<&File>,
        force: bool,
    ) -> Result<bool, Problem> {
        let file = self.workspace.file(path)?.after.clone();
        let present = file.as_ref().map(|file| slot.get(path, file)).transpose()?.flatten();
        let [found, wanted] = [present.as_ref(), content].map(|file| file.map(|file| fingerprint(slot, file)));
        let ours = !known.is_empty() || slot.is_marked();
        let same_mode = present.map(|file| file.executable) == content.map(|file| file.executable);
        if found == wanted && (same_mode || !ours) {
            return Ok(ours);
        }
        if let Some(file) = &file
            && found != wanted
            && found.is_some_and(|found| !known.contains(&found))
        {
            if !ours {
                return Err(Problem::new(
                    path,
                    format!("{slot} is there already and is not from Ostler; rename or remove it"),
                ));
            }
            if !force {
                self.found_edits = true;
                return Err(Problem::new(path, format!("{slot} was edited after it was deployed")));
            }
            let copy = self.workspace.resolve(&format!("{REPLACED}/{}/{path}", &sha256(&file.bytes)[..12]))?;
            self.notes.push(format!("{path} was edited after it was deployed; the edited copy goes to {copy}"));
            self.workspace.file(&copy)?.after = Some(file.clone());
        }
        let edited = slot.put(path, file.as_ref(), content)?;
        let spent = |file: &File| content.is_none() && self.record.created.contains(path) && is_blank(&file.bytes);
        self.workspace.file(path)?.after = edited.filter(|file| !spent(file));
        if *slot == Slot::File {
            self.whole.insert(path.clone());
        }
        Ok(true)
    }

    pub fn finish(mut self, id: &str, dry_run: bool) -> Result<Outcome> {
        if !self.problems.0.is_empty() {
            self.problems.0.dedup();
            let problems = self.problems.0.into_iter().map(|problem| problem.under(&self.folder));
            let refused = Problem::refuse(format!("nothing in {} was changed", self.folder.display()), problems);
            let hint = format!("copy the edits into the harness, or add --force, which keeps them in {REPLACED}");
            return Err(if self.found_edits {
                Error { kind: ErrorKind::Conflict, ..refused.hint(hint) }
            } else {
                refused
            });
        }
        let hosts = self.record.harnesses.get(id).map(|deployed| deployed.hosts.clone()).unwrap_or_default();
        if hosts.contains(&Host::Codex) {
            self.measure_for_codex();
        }
        let change = |(path, edit): (&str, &Edit)| {
            let action = match edit {
                Edit { before: None, .. } => Action::Create,
                Edit { after: None, .. } => Action::Remove,
                _ => Action::Update,
            };
            Change { action, path: path.into() }
        };
        let changes = self.workspace.edits().map(change).collect();
        if !dry_run {
            self.write(id).cannot(format_args!("write to {}", self.folder.display()))?;
        }
        Ok(Outcome { id: id.into(), hosts, dry_run, changes, notes: self.notes })
    }

    fn measure_for_codex(&mut self) {
        let file = self.workspace.resolve(Host::Codex.context_file()).and_then(|path| self.workspace.file(&path));
        let size = file.ok().and_then(|edit| edit.after.as_ref()).map_or(0, |file| file.bytes.len());
        if size > CODEX_READS {
            let [size, most] = [size, CODEX_READS].map(|bytes| grouped(bytes as u64));
            self.notes.push(format!(
                "AGENTS.md has {size} bytes and Codex reads only {most}; shorten it, or raise Codex's project_doc_max_bytes"
            ));
        }
    }

    /// The record first owns both the old pieces and the new, so that a deploy that is cut short can be repeated.
    fn write(&mut self, id: &str) -> io::Result<()> {
        let mut edits: Vec<_> = self.workspace.edits().collect();
        edits.sort_by_key(|(path, _)| !path.starts_with(REPLACED));
        for (path, _) in edits.iter().filter(|(path, edit)| edit.before.is_none() && !path.starts_with(REPLACED)) {
            let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            let new =
                folders.chain((!self.whole.contains(*path)).then_some(*path)).filter(|new| !self.workspace.exists(new));
            self.record.created.extend(new.map(Into::into));
        }
        if !edits.is_empty() {
            let mut both = self.record.clone();
            if let Some(earlier) = self.earlier.take() {
                let same = || Deployed { pieces: Vec::new(), ..earlier.clone() };
                both.harnesses.entry(id.into()).or_insert_with(same).pieces.extend(earlier.pieces);
            }
            self.workspace.write(&self.record_path, both.file().as_ref(), true)?;
        }
        for (path, edit) in &edits {
            self.workspace.write(path, edit.after.as_ref(), self.whole.contains(*path))?;
        }
        let untouched = edits.is_empty();
        self.record.created.iter().rev().for_each(|folder| self.workspace.remove_if_empty(folder));
        self.record.created.retain(|path| self.workspace.exists(path));
        let record = self.record.file();
        if !untouched || self.workspace.file(&self.record_path).is_ok_and(|edit| edit.before != record) {
            self.workspace.write(&self.record_path, record.as_ref(), true)?;
        }
        self.workspace.remove_if_empty(".ostler");
        Ok(())
    }
}
