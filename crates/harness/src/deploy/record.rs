//! What was deployed in a workspace. It holds no absolute path, so it can be committed and moved.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Host, slot::Slot};
use crate::{
    Problem,
    text::BOM,
    tree::{File, sha256},
};

pub const RECORD: &str = ".ostler/deployed.json";
const FORMAT: u64 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    format: u64,
    pub harnesses: BTreeMap<String, Deployed>,
    /// Files and folders that deploy made, which go when nothing is left in them.
    pub created: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Deployed {
    pub version: String,
    pub hash: String,
    /// The registered agent that it was deployed for, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub hosts: BTreeSet<Host>,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub path: String,
    pub slot: Slot,
    pub hosts: BTreeSet<Host>,
    pub fingerprint: String,
}

/// Git may change line ends on checkout, and a formatter may order JSON's keys. Neither is an edit.
pub fn fingerprint(slot: &Slot, content: &File) -> String {
    if let (Slot::Json { .. }, Ok(mut value)) = (slot, serde_json::from_slice::<Value>(&content.bytes)) {
        value.sort_all_objects();
        return sha256(value.to_string().as_bytes());
    }
    str::from_utf8(&content.bytes)
        .map_or_else(|_| sha256(&content.bytes), |text| sha256(text.replace("\r\n", "\n").as_bytes()))
}

impl Record {
    pub fn parse(file: Option<&File>) -> Result<Self, Problem> {
        let Some(file) = file else { return Ok(Self { format: FORMAT, ..Self::default() }) };
        let bytes = file.bytes.strip_prefix(BOM.as_bytes()).unwrap_or(&file.bytes);
        if serde_json::from_slice::<Value>(bytes).is_ok_and(|record| record["format"].as_u64() > Some(FORMAT)) {
            return Err(Problem::new(RECORD, "is from a newer Ostler; upgrade this one"));
        }
        serde_json::from_slice(bytes).map_err(|error| {
            Problem::new(RECORD, format!("is damaged ({error}); restore it or remove it")).at(error.line() as u64)
        })
    }

    /// An empty record is no file.
    pub fn file(&self) -> Option<File> {
        let text = serde_json::to_string_pretty(self).expect("a record is plain data");
        (!self.harnesses.is_empty()).then(|| File::new(text + "\n"))
    }
}
