//! What spans all the agents.

use jiff::civil::Date;
use ostler_core::{
    ErrorKind, Name,
    api::Request,
    documents::Fleet,
    pool::Pools,
    report::{ReportQuery, SpendReport},
    watch::FleetUpdate,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Document, Nothing, Result};
use crate::web::answers::{Feed, Message};

pub async fn list(call: Call, _: Nothing) -> Result<Document<Fleet>> {
    call.relay(Request::List).await
}

pub async fn glance(call: Call, _: Nothing) -> Result<Document<FleetUpdate>> {
    call.item(Request::Watch { follow: false }).await.map(Document::written)
}

pub async fn stream(call: Call, _: Nothing) -> Result<Feed<FleetUpdate>> {
    let exchange = call.begin(Request::Watch { follow: true })?;
    Ok(Feed::of(exchange, |update| Ok(vec![Message(None, Document::written(update))])).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// Any of agent, model, caller, day and node, with commas between. With none, there is only the total.
    by: Option<String>,
    /// The first day, as in 2027-01-02.
    #[schemars(with = "Option<String>")]
    from: Option<Date>,
    /// The last day: today, by default.
    #[schemars(with = "Option<String>")]
    to: Option<Date>,
    /// How many days, if `from` is not given: 30, by default.
    days: Option<u16>,
    agent: Option<Name>,
    /// Every node's spend, from the database.
    #[serde(default)]
    cluster: bool,
}

pub async fn report(call: Call, Range { by, from, to, days, agent, cluster }: Range) -> Result<Document<SpendReport>> {
    let groups = by.iter().flat_map(|by| by.split_terminator(','));
    let by =
        groups.map(|group| group.parse().map_err(|why| ErrorKind::Usage.error(why).into())).collect::<Result<_>>()?;
    call.relay(Request::Report(ReportQuery { by, from, to, days, agent, cluster })).await
}

pub async fn pools(call: Call, _: Nothing) -> Result<Document<Pools>> {
    call.relay(Request::ListPools { name: None }).await
}
