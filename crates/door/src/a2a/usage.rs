//! A turn's usage in a task's metadata, where names are spelt as A2A spells its own.

use ostler_core::{documents::EstimateLabel, money::Micros, turn::TurnUsage};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "TurnUsage", rename_all = "camelCase")]
pub struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    cached_tokens: u64,
    #[serde(rename = "microDollars", skip_serializing_if = "Option::is_none")]
    dollars: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimate_label: Option<EstimateLabel>,
    metered: bool,
}
