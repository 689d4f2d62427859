//! The control socket: who may ask, and which handler answers.

mod agents;
mod alerts;
mod ask;
mod connection;
mod events;
mod loads;
mod local;
mod logs;
mod pools;
mod report;
mod store;
pub mod watch;

use std::{sync::Arc, time::Duration};

use connection::{Incoming, Outgoing};
pub use local::Exchange;
use ostler_core::{
    Context, Error, ErrorKind, Name, Result,
    api::{DaemonState, DaemonStatus, Request, Route, Routes},
    config::{secret_name, values},
    documents::{Calls, Version},
    event::Cause,
    lifecycle::STOP_WINDOW,
};
use ostler_process::os;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::Notify,
    task::JoinSet,
    time::Instant,
};

use crate::{fleet::Fleet, secrets};

/// Returns when the daemon has been told to stop.
pub async fn serve(fleet: Arc<Fleet>, listener: UnixListener) {
    let stopped = Arc::new(Notify::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = stopped.notified() => return,
        };
        match accepted {
            Ok((stream, _)) => drop(tokio::spawn(converse(fleet.clone(), stream, stopped.clone()))),
            // Out of descriptors: callers wait in the backlog until some are closed.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Tells the commands that are waiting why there is no daemon for them. It ends however many more come, since the
/// next daemon may fare better.
pub async fn explain_failure(listener: UnixListener, error: &Error) {
    let moment = Duration::from_millis(200);
    let end = Instant::now() + moment;
    while Instant::now() < end
        && let Ok(Ok((stream, _))) = tokio::time::timeout_at(end, listener.accept()).await
    {
        let (mut incoming, mut outgoing) = connection::split(stream);
        let _ = tokio::time::timeout(moment, incoming.receive::<Request>()).await;
        outgoing.fail(error.clone()).await;
    }
}

async fn converse(fleet: Arc<Fleet>, stream: UnixStream, stopped: Arc<Notify>) {
    let caller = stream.peer_cred().ok().filter(|peer| peer.uid() == os::user()).map(|peer| peer.pid().unwrap_or(0));
    let (mut incoming, mut outgoing) = connection::split(stream);
    let answered = async {
        let (offered, request) = match incoming.receive().await? {
            Request::Database(database) => (Some(database), incoming.receive().await?),
            request => (None, request),
        };
        let pid = caller.ok_or_else(|| Error::failed("this daemon belongs to another user"))?;
        if !request.only_reads() && fleet.supervises(pid) {
            return Err(Error::failed("a supervised process may not change anything").hint("run the command yourself"));
        }
        pools::prepare(&fleet, offered.filter(|_| !fleet.supervises(pid)), &request).await?;
        let is_shutdown = matches!(request, Request::Shutdown { .. } | Request::Suspend { .. });
        let answered = answer(&fleet, request, pid, &mut incoming, &mut outgoing).await;
        if is_shutdown {
            stopped.notify_one();
        }
        answered
    };
    if let Err(error) = answered.await {
        outgoing.fail(error).await;
    }
    fleet.shared.worked.notify_one();
}

async fn answer(fleet: &Arc<Fleet>, request: Request, pid: i32, from: &mut Incoming, to: &mut Outgoing) -> Result<()> {
    let shared = &fleet.shared;
    let _working = (!request.is_repeatable()).then(|| shared.tenure.working());
    match request {
        Request::Register { name, adapter } => to.reply(agents::register(fleet, name, adapter).await?).await,
        Request::Act { names, verb } => agents::act(fleet, names, verb, to).await,
        Request::Ask { name, ask, env } => ask::relay(fleet, &name, ask, env, from, to).await,
        Request::Store { name, request } => store::answer(fleet, name, request, from, to).await,
        Request::List => to.reply(agents::list(fleet).await).await,
        Request::Show { name } => {
            let agent = fleet.get(&name)?;
            agent.settle_for_reading().await;
            let detail = agent.peek().detail();
            to.reply(detail).await
        }
        Request::SetConfig { name, key, value } => {
            to.reply(agents::change(fleet, &name, |it| it.configure(&key, value.as_deref())).await?).await
        }
        Request::GetConfig { name, key, reveal } => {
            let entries = fleet.get(&name)?.peek().entries(key.as_deref(), reveal.as_ref())?;
            to.reply(entries).await
        }
        Request::AttachMemory { name, kind } => {
            to.reply(agents::change(fleet, &name, |it| it.attach_memory(kind)).await?).await
        }
        Request::DetachMemory { name } => to.reply(agents::change(fleet, &name, |it| it.detach_memory()).await?).await,
        Request::Logs { name, query } => tokio::select! {
            sent = logs::send(fleet.get(&name)?, query, to) => sent,
            () = from.closed() => Ok(()),
        },
        Request::Events { after, agent, follow } => {
            fleet.check_known(agent.as_ref())?;
            tokio::select! {
                sent = events::send(&shared.ledger, after, agent, follow, to) => sent,
                () = from.closed() => Ok(()),
            }
        }
        Request::WatchLogs { name, query } => tokio::select! {
            sent = logs::watch(fleet, &name, query, to) => sent,
            () = from.closed() => Ok(()),
        },
        Request::WatchHistory { name, tail } => {
            fleet.check_known(Some(&name))?;
            tokio::select! {
                sent = events::watch_history(&shared.ledger, &name, tail, to) => sent,
                () = from.closed() => Ok(()),
            }
        }
        Request::OpenWeb(order) => to.reply(crate::web::open(fleet, order).await?).await,
        Request::CloseWeb => to.reply(crate::web::close(shared).await?).await,
        Request::Calls(query) => {
            let _ = shared.ledger.flush().await;
            fleet.check_known(query.agent.as_ref())?;
            let calls = shared.ledger.query(move |reader| reader.calls(&query)).await?;
            to.reply(Calls { schema_version: Version, calls }).await
        }
        Request::Report(query) => to.reply(report::report(fleet, query).await?).await,
        Request::Watch { follow } => tokio::select! {
            sent = watch::send(fleet.clone(), follow, to) => sent,
            () = from.closed() => Ok(()),
        },
        Request::Loads => to.reply(loads::read(fleet).await?).await,
        Request::Alert(order) => alerts::answer(fleet, order, to).await,
        Request::GetRetention => to.reply(shared.ledger.query(|reader| reader.retention()).await?).await,
        Request::SetRetention(keep) => to.reply(shared.ledger.retain(keep).await?).await,
        Request::SetSecret { name, value } => {
            to.reply(secrets::store(&shared.state.secrets(), &name, value.as_deref())?).await
        }
        Request::ListSecrets => to.reply(secrets::names(&shared.state.secrets())?).await,
        Request::SetRoute { name, route } => to.reply(set_route(fleet, name, route).await?).await,
        Request::ListRoutes => to.reply(Routes { schema_version: Version, routes: shared.routes() }).await,
        Request::Database(_) => Err(ErrorKind::Usage.error("a database's URL must be followed by a request")),
        Request::ChangePool { name, change } => to.reply(pools::change(fleet, name, change).await?).await,
        Request::ListPools { name } => to.reply(pools::list(fleet, name).await?).await,
        Request::BeginForeground(order) => to.reply(agents::begin_foreground(fleet, order, pid).await?).await,
        Request::WatchForeground { name, run } => match fleet.get(&name)?.watch_foreground(run, from.closed()).await {
            true => to.reply(()).await,
            false => Ok(()),
        },
        Request::EndForeground { name, run, failure } => {
            to.reply(fleet.get(&name)?.end_foreground(run, failure).await?).await
        }
        Request::Status => to.reply(status(fleet)).await,
        Request::Shutdown { keep_agents } => to.reply(shut_down(fleet, keep_agents).await?).await,
        Request::Survey { name } => {
            let survey = fleet.get(&name)?.peek().survey()?;
            to.reply(survey).await
        }
        Request::Furnish { name, folder } => to.reply(crate::agent::furnish(fleet, name, folder).await?).await,
        Request::Suspend { grace } => {
            to.reply(crate::tenure::suspend(fleet, grace, shut_down(fleet, true)).await?).await
        }
        Request::HandOver { program } => to.reply(crate::tenure::hand_over(fleet, program).await?).await,
    }
}

async fn set_route(fleet: &Fleet, name: Name, route: Option<Route>) -> Result<()> {
    fleet.shared.ledger.health()?;
    let mut routes = fleet.shared.routes();
    match route {
        Some(route) => {
            values::base_url(&route.url).cannot("use that URL")?;
            if route.key.as_deref().is_some_and(|key| secret_name(key).is_none()) {
                let error = Error::failed("a route's key must be a secret:NAME reference, not the key itself");
                return Err(error.hint("store the key with `ostler secret set NAME`"));
            }
            routes.insert(name, route);
        }
        None => {
            if let Some(user) = fleet.all().iter().find(|agent| agent.peek().uses_route(&name)) {
                let error = ErrorKind::Conflict.error(format!("'{}' uses the route '{name}'", user.name()));
                return Err(error.hint("unset its metering.route, or its engine's model, first"));
            }
            routes
                .remove(&name)
                .ok_or_else(|| ErrorKind::NotFound.error(format!("there is no route named '{name}'")))?;
        }
    }
    fleet.shared.set_routes(routes);
    fleet.shared.ledger.flush().await
}

fn status(fleet: &Fleet) -> DaemonStatus {
    let agents = fleet.all();
    DaemonStatus {
        schema_version: Version,
        state: DaemonState::Running,
        state_dir: fleet.shared.state.root().into(),
        pid: Some(std::process::id()),
        launcher_pid: Some(fleet.shared.service.launcher_pid()),
        version: Some(env!("CARGO_PKG_VERSION").into()),
        meter_port: fleet.shared.meter_port(),
        build: ostler_process::service::build().map(Into::into),
        cursor: fleet.shared.ledger.lookup().cursor().ok(),
        agents: Some(agents.len()),
        live_agents: Some(agents.iter().filter(|agent| agent.peek().status().state.is_live()).count()),
    }
}

/// Returns how many agents had a run open. The daemon exits afterwards, whatever the result.
async fn shut_down(fleet: &Fleet, keep_agents: bool) -> Result<usize> {
    let open: Vec<_> = fleet.all().into_iter().filter(|agent| agent.peek().status().run_is_open()).collect();
    let count = open.len();
    let stops = open.into_iter().filter(|_| !keep_agents).map(|agent| async move {
        let _ = agent.stop(STOP_WINDOW, Cause::command("stop"), None).await;
        agent.settle().await
    });
    JoinSet::from_iter(stops).join_all().await;
    // A call that is left in flight is charged its worst case, which can be the whole rest of a budget.
    let calls = fleet.all().into_iter().map(|agent| async move { agent.calls_settled().await });
    let _ = tokio::time::timeout(STOP_WINDOW, JoinSet::from_iter(calls).join_all()).await;
    fleet.shared.pools.sign_off().await;
    fleet.shared.service.quit();
    fleet.shared.ledger.close().await.map(|()| count)
}
