//! Putting an agent's calls through the meter, and keeping the provider's key from it.

use std::time::Duration;

use ostler_core::{
    Error, Name, Result,
    api::Env,
    config::{Config, sdk, secret_name},
    manifest::MeteringSource,
    status::Origin,
};
use ostler_meter::Target;

use super::{DUMMY_KEY, Plan, Values};
use crate::{agent::Supervisor, seal, secrets::Resolver};

/// Where calls go, and with which key.
pub struct Provider {
    pub url: Option<String>,
    pub key: Option<String>,
    /// The `secret:NAME` that the key came from.
    reference: Option<String>,
}

impl Plan {
    /// Returns the lane's base URL. Its prefix is new unless one is `kept`.
    pub fn add_lane(&mut self, target: Target, kept: Option<String>) -> Result<String> {
        let prefix = kept.map_or_else(seal::random_id, Ok)?;
        let url = format!("http://127.0.0.1:{}/{prefix}", self.port);
        self.lanes.push((prefix, target));
        Ok(url)
    }

    pub fn reach_meter_directly(&mut self) {
        let direct = match self.inherited("no_proxy").or(self.inherited("NO_PROXY")) {
            Some("*") => "*".into(),
            Some(listed) => format!("{listed},127.0.0.1"),
            None => "127.0.0.1".into(),
        };
        self.set("NO_PROXY", &direct);
        self.set("no_proxy", &direct);
    }
}

impl Supervisor {
    /// How usage is counted in the open run, or else in the next.
    pub(in crate::agent) fn metering(&self) -> MeteringSource {
        match self.run.as_ref().map_or_else(|| self.wants_meter(), |run| self.is_engine() || !run.plan.lanes.is_empty())
        {
            true => MeteringSource::Observed,
            false => MeteringSource::SelfReported,
        }
    }

    pub(in crate::agent) fn wants_meter(&self) -> bool {
        let manifest = &self.registration.manifest;
        let has_provider =
            ["metering.upstream_base_url", "metering.route"].iter().any(|key| self.config.get(key).is_some());
        manifest.metering == MeteringSource::Observed || (self.speaks_acp() && has_provider)
    }

    /// An engine's sealed route is all that counts. Otherwise the user's keys come first, then their route, then defaults.
    pub(in crate::agent) fn provider(
        &self,
        sealed: Option<&Name>,
        defaults: &Config,
        secrets: &mut Resolver<'_>,
    ) -> Result<Provider> {
        let route = sealed.cloned().or(self.config.parsed("metering.route")).map(|name| {
            let setting = if sealed.is_some() { "the engine's model" } else { "metering.route" };
            let error = Error::failed(format!("{setting} names '{name}', which is not a route"));
            self.shared.routes().remove(&name).ok_or_else(|| error.hint("add it with `ostler route add`"))
        });
        let (route_url, route_key) = route.transpose()?.map_or((None, None), |route| (Some(route.url), route.key));
        let own = |config: &Config, key| config.get(key).filter(|_| sealed.is_none()).map(String::from);
        let url = own(&self.registration.config, "metering.upstream_base_url").or(route_url);
        let reference = own(&self.config, "metering.api_key").or(route_key);
        let key = reference.as_ref().map(|reference| secrets.resolve("the provider key", reference)).transpose()?;
        Ok(Provider { url: url.or(own(defaults, "metering.upstream_base_url")), key, reference })
    }

    pub(in crate::agent) fn target(&self, url: &str, provider: &Provider, inherited: &Env) -> Target {
        let network = inherited.iter().filter(|(name, _)| name.to_str().is_some_and(Target::shapes_network));
        let timeout = Duration::from_secs(self.config.parsed("metering.timeout_secs").unwrap_or(900));
        Target { url: url.into(), key: provider.key.clone(), timeout, network: network.cloned().collect() }
    }

    pub(super) fn plan_metering(
        &self,
        plan: &mut Plan,
        earlier: Option<&Plan>,
        values: &mut Values,
        secrets: &mut Resolver<'_>,
    ) -> Result<()> {
        let delivery = &self.registration.manifest.delivery;
        let provider = self.provider(None, &delivery.defaults, secrets)?;
        let (url, key, reference) = (provider.url.as_deref(), &provider.key, provider.reference.as_deref());
        if let Some(key) = &key {
            plan.hide(|name, value| Some(name) == reference.and_then(secret_name) || value.trim() == key.trim());
            values.insert("metering.api_key".into(), DUMMY_KEY.into());
            if !delivery.delivers("metering.api_key") {
                sdk::ALL.iter().for_each(|sdk| plan.set(sdk.key, DUMMY_KEY));
            }
        }
        let inherited = plan.inherited.clone();
        let mut names = inherited.iter().filter_map(|(name, _)| name.to_str());
        let has_proxy = names.any(|name| Target::shapes_network(name) && name.to_uppercase().ends_with("_PROXY"));
        // An ACP agent may also find a proxy in its workspace's .env.
        if has_proxy || self.speaks_acp() {
            plan.reach_meter_directly();
        }
        let target = |url: &str| self.target(url, &provider, &inherited);
        let no_provider = || {
            Error::failed(format!(
                "'{}' needs metering.upstream_base_url, the provider to send its calls to",
                self.name
            ))
            .hint(self.set_hint("metering.upstream_base_url", "URL"))
        };
        // A restart keeps the prefixes of its run.
        let kept = |lane: usize| Some(earlier?.lanes.get(lane)?.0.clone());
        if self.registration.origin == Origin::Foreground {
            if key.is_some() && url.is_none() {
                return Err(no_provider());
            }
            plan.port = self.shared.serve_meter()?;
            for sdk::Sdk { base_urls: names, provider, .. } in sdk::ALL {
                let before = names.iter().find_map(|name| plan.inherited(name));
                let lane = plan.add_lane(target(url.or(before).unwrap_or(provider)), kept(plan.lanes.len()))?;
                names.iter().for_each(|name| plan.set(name, &lane));
            }
        } else if delivery.delivers("metering.base_url") {
            let target = target(url.ok_or_else(no_provider)?);
            plan.port = self.shared.serve_meter()?;
            values.insert(
                "metering.base_url".into(),
                plan.add_lane(target, kept(0).or(self.status.session_prefix.clone()))?,
            );
        } else {
            let error =
                Error::failed("the adapter never tells the agent the meter's address, so nothing would be counted");
            return Err(error.hint("add [config.\"metering.base_url\"] to its manifest"));
        }
        Ok(())
    }
}
