//! From a sealed entry and one turn to the exact process to run.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use aws_lc_rs::digest::{SHA256, digest};
use ostler_core::{
    Context, Error, Result,
    config::{PASS_THROUGH, sdk},
    engine::{Entry, Fault},
    manifest::{self, Delivery, template},
    policy::OWNER,
    store::SealedEngine,
};
use ostler_meter::{Lane, Meter};
use ostler_process::{
    Masker, files,
    folder::{Folder, Rights},
    protocol::Program,
    sandbox,
};
use ostler_turn::engine::{Invocation, Session};

use crate::{
    agent::{
        Supervisor,
        hosting::Seat,
        plan::{DUMMY_KEY, Plan, Rendered, Values},
        policy,
    },
    secrets::Resolver,
};

const HISTORY: &str = "history.json";
/// Besides `OSTLER_MODEL`, the variables that tell frameworks and agents their model.
const MODEL_VARIABLES: [&str; 3] = ["OPENAI_MODEL", "ANTHROPIC_MODEL", "GEMINI_MODEL"];

pub struct Launch {
    pub program: Program,
    pub input: String,
    pub masker: Masker,
    pub leftovers: Leftovers,
}

/// What a turn has for as long as it runs.
pub struct Leftovers {
    meter: Arc<Meter>,
    /// Its own address on the meter.
    pub lane: Option<(String, Arc<Lane>)>,
    /// Where the history is when there is no sandbox to hand it over in.
    history: Option<PathBuf>,
}

impl Drop for Leftovers {
    fn drop(&mut self) {
        self.lane.iter().for_each(|(prefix, _)| self.meter.close_lane(prefix));
        let _ = self.history.as_deref().map(files::remove);
    }
}

fn delivery(entry: &Entry) -> Result<Delivery> {
    entry.kind.as_ref().map_or(Ok(Delivery::default()), |kind| Ok(manifest::built_in(kind)?.delivery))
}

impl Supervisor {
    /// The route and model that the owner set up: the entry's, or else the agent's. The model may be empty.
    pub(in crate::agent) fn model_of(&self, entry: Option<&Entry>) -> Result<(String, String)> {
        let defaults = entry.map(delivery).transpose()?.unwrap_or_default().defaults;
        let sealed = entry.map(Entry::route_and_model).transpose()?.flatten();
        let route = sealed.as_ref().map(|(route, _)| &**route).or(self.config.get("metering.route"));
        let model = sealed.as_ref().map(|(_, model)| *model).filter(|model| !model.is_empty());
        let model = model.or(self.config.get("model")).or(defaults.get("model"));
        Ok((route.unwrap_or(policy::NO_ROUTE).trim().into(), model.unwrap_or_default().into()))
    }

    /// Gives the turn an address on the meter, if the engine has model access.
    fn open_turn_lane(
        &mut self,
        (entry, delivery): (&Entry, &Delivery),
        seat: &Seat,
        plan: &mut Plan,
        values: &mut Values,
        secrets: &mut Resolver<'_>,
    ) -> Result<Option<(String, Arc<Lane>)>> {
        let sealed_route = entry.route_and_model()?.map(|(route, _)| route);
        let provider = self.provider(sealed_route.as_ref(), &delivery.defaults, secrets)?;
        let (route, model) = self.model_of(Some(entry))?;
        if !model.is_empty() {
            let names = MODEL_VARIABLES.iter().filter(|_| entry.kind.is_none());
            names.chain(&["OSTLER_MODEL"]).for_each(|name| plan.set(name, &model));
            values.insert("model".into(), model.clone());
        }
        let Some(url) = &provider.url else { return Ok(None) };
        if let Some(why) =
            delivery.required.get("metering.api_key").filter(|_| provider.key.is_none() && sealed_route.is_none())
        {
            let error = Error::failed(format!("'{}' needs metering.api_key: {why}", self.name));
            return Err(error.hint(self.set_hint("metering.api_key", "secret:NAME")));
        }
        let target = self.target(url, &provider, &seat.inherited);
        plan.port = self.shared.serve_meter()?;
        let address = plan.add_lane(target.clone(), None)?;
        plan.reach_meter_directly();
        for sdk in sdk::ALL.iter().filter(|_| entry.kind.is_none()) {
            sdk.base_urls.iter().for_each(|name| plan.set(name, &address));
            plan.set(sdk.key, DUMMY_KEY);
        }
        values.extend([("metering.base_url".into(), address), ("metering.api_key".into(), DUMMY_KEY.into())]);
        let own = policy::own_model(&route, &model);
        let gate = policy::gate(self.this.clone(), seat.account.caller().cloned(), route, own);
        let lane = Lane::new(seat.account.clone(), seat.run, self.hosting.upstream(target)?, Some(gate));
        Ok(plan.lanes.pop().map(|(prefix, _)| (prefix, lane)))
    }

    pub(super) fn launch(
        &mut self,
        SealedEngine { entry, digests }: &SealedEngine,
        seat: &Seat,
        (name, session): (&str, &Session),
        message: &str,
    ) -> Result<Result<Launch, (Fault, Error)>> {
        let mut secrets = Resolver::new(&seat.inherited, &self.shared.state.secrets());
        let (delivery, mut values) = (delivery(entry)?, Values::new());
        let mut plan = Plan { inherited: seat.inherited.clone(), ..Plan::default() };
        let declared = seat.workspace().or(entry.workdir.as_deref()).or(self.config.get("workdir").map(Path::new));
        if let Some(missing) = declared.filter(|folder| !folder.is_dir()) {
            return Ok(Err((
                Fault::Spawn,
                Fault::Spawn.error(format!("workdir {} is not a folder", missing.display())),
            )));
        }
        files::create_dir(&seat.home).cannot("create the engine's home")?;
        self.confine(&mut plan, &seat.home, declared.map(Path::to_path_buf))?;
        let lane = self.open_turn_lane((entry, &delivery), seat, &mut plan, &mut values, &mut secrets)?;
        let mut leftovers = Leftovers { meter: self.shared.meter.clone(), lane, history: None };

        let commands = entry.commands()?;
        let history = match &mut plan.sandbox {
            Some(sandbox) => {
                sandbox.files.push((HISTORY.into(), session.history_json()));
                sandbox.read.extend(digests.keys().cloned());
                sandbox.programs.extend(entry.wrapper.as_ref().map(|_| entry.file.clone().into()));
                sandbox.commands = commands;
                Path::new(sandbox::HOME).with_file_name(HISTORY)
            }
            None if commands.is_some() => {
                let error = Fault::Sandbox.error("only the sandbox can hold a mission or cmdset to its commands");
                return Ok(Err((Fault::Sandbox, error.hint("unset sandbox.enabled"))));
            }
            None => {
                let file = seat.stall.0.join(format!("{}-{HISTORY}", self.shared.new_id()));
                files::replace(&file, &session.history_json(), files::Keep::UntilNextStart)
                    .cannot("write the history")?;
                leftovers.history.insert(file).clone()
            }
        };
        let (history, model) = (history.to_string_lossy(), values.get("model").map_or("", String::as_str));
        let Invocation { args, input } = Invocation::of(entry, session, message, model, &history)?;

        // Turns of other sessions run meanwhile, each with its own address, so each session has its own config files.
        let own_folder = format!("sessions/{}", hex::encode(&digest(&SHA256, name.as_bytes()).as_ref()[..16]));
        values.insert(template::HOME.into(), plan.home_inside(&seat.home).join(&own_folder).to_string_lossy().into());
        values.insert(template::WORKDIR.into(), plan.workdir.to_string_lossy().into());
        let Rendered { variables, files, .. } = Rendered::of(&delivery, &values)?;
        if entry.kind.is_some() {
            let home = Folder::open(&seat.home).and_then(|home| home.create(&own_folder).map(|()| home));
            let home = home.cannot("create the session's folder")?;
            for (path, text) in files {
                home.replace(&format!("{own_folder}/{path}"), text.as_bytes(), Rights::Private)
                    .cannot(format!("write {path}"))?;
            }
        }
        variables.iter().for_each(|(name, value)| plan.set(name, value));
        plan.set("OSTLER_SESSION", &session.id);
        plan.set("OSTLER_HISTORY", &history);
        plan.set("OSTLER_CALLER", seat.account.caller().map_or(OWNER, |alias| alias));
        entry.mission.iter().for_each(|mission| plan.set("OSTLER_MISSION", &mission.name));
        let configured = self.config.iter().filter_map(|(key, value)| Some((key.strip_prefix(PASS_THROUGH)?, value)));
        for (name, value) in configured.chain(entry.env.iter().flatten().map(|(name, value)| (&**name, &**value))) {
            plan.set(name, &secrets.resolve(name, value)?);
        }

        let mut words = entry.wrapper.iter().chain([&entry.file]).cloned().chain(args);
        (plan.exec, plan.args) = (words.next().unwrap_or_default(), words.collect());
        self.connect_sandbox(&mut plan);
        if let Some((prefix, lane)) = &leftovers.lane {
            self.shared.meter.open_lane(prefix, lane.clone());
        }
        let program = plan.program(self.shared.state.mark(self.shared.new_id()), None);
        Ok(Ok(Launch { program, input, masker: Masker::new(&secrets.into_masks()), leftovers }))
    }
}
