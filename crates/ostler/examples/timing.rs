//! `timing OSTLER MANIFEST`: prints the seconds that each verb takes, on the state that `bench/everywhere.py` sets up.

use std::time::Instant;

use ostler::{
    Client, Subscription,
    api::{Adapter, CallQuery, LogQuery, Route},
    budget::Dimension,
    documents::MemoryKind,
    pool::PoolChange,
    report::{Group, ReportQuery},
    store::Edit,
};

fn time<T>(verb: &str, call: impl FnOnce() -> ostler::Result<T>) -> ostler::Result<T> {
    let begun = Instant::now();
    let answer = call()?;
    println!("{verb} {}", begun.elapsed().as_secs_f64());
    Ok(answer)
}

fn lifecycle(client: &Client, manifest: Adapter) -> ostler::Result<()> {
    time("register", || client.register("t", manifest))?;
    time("attach_memory", || client.attach_memory("t", MemoryKind::Native))?;
    time("detach_memory", || client.detach_memory("t"))?;
    time("set_config", || client.set_config("t", "budget.tokens.daily", "1000"))?;
    time("config", || client.config("t", None))?;
    time("reveal_config", || client.reveal_config("t", None))?;
    time("start", || client.start("t"))?;
    time("send", || client.send("t", "hello"))?;
    time("pause", || client.pause("t"))?;
    time("resume", || client.resume("t"))?;
    time("restart", || client.restart("t"))?;
    time("drain", || client.drain("t", None))?;
    client.start("t")?;
    time("stop", || client.stop("t"))?;
    time("unset_config", || client.unset_config("t", "budget.tokens.daily"))?;
    time("remove", || client.remove("t")).map(drop)
}

fn settings(client: &Client) -> ostler::Result<()> {
    time("identity", || client.identity("server"))?;
    let rule = time("store", || client.store("server"))?.rules.remove(0);
    time("edit_store", || client.edit_store("server", Edit::RemoveRules(vec![rule.clone()])))?;
    client.edit_store("server", Edit::AddRule(rule))?;
    time("set_secret", || client.set_secret("T", "a value"))?;
    time("secrets", || client.secrets())?;
    time("remove_secret", || client.remove_secret("T"))?;
    time("set_route", || client.set_route("t", Route { url: "http://127.0.0.1:9/v1".into(), key: None }))?;
    time("routes", || client.routes())?;
    time("remove_route", || client.remove_route("t"))?;
    let change = PoolChange::Set { dimension: Dimension::Tokens, value: 1 << 40, scope: None };
    time("change_pool", || client.change_pool("p0", change))?;
    time("pools", || client.pools()).map(drop)
}

fn records(client: &Client) -> ostler::Result<()> {
    time("list", || client.list())?;
    time("show", || client.show("a0"))?;
    time("ask", || client.ask("server", "hello"))?;
    time("calls", || client.calls(CallQuery { limit: 50, ..CallQuery::default() }))?;
    time("report", || client.report(ReportQuery { by: vec![Group::Day, Group::Model], ..ReportQuery::default() }))?;
    let tail = LogQuery { tail: Some(100), ..LogQuery::default() };
    time("logs", || client.logs("talker", tail).collect::<ostler::Result<Vec<_>>>())?;
    let after = time("cursor", || client.cursor())? - 100;
    let newest = Subscription { after, agent: None, follow: false };
    time("subscribe", || client.subscribe(newest).collect::<ostler::Result<Vec<_>>>()).map(drop)
}

fn main() -> ostler::Result<()> {
    let path = |place| std::env::args_os().nth(place).expect("usage: timing OSTLER MANIFEST").into();
    let client = Client::from_env()?.with_program(path(1));
    time("status", || client.status())?;
    lifecycle(&client, Adapter::Manifest(path(2)))?;
    settings(&client)?;
    records(&client)?;
    client.register("t", Adapter::Manifest(path(2)))?;
    client.act_on("t", ostler::api::Verb::Remove { delete: true, force: false }).map(drop)
}
