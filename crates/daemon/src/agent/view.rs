//! An agent as `list` and `show` present it.

use ostler_core::{
    api::Detail,
    documents::{BudgetView, Instance, Supervision, Usage},
    lifecycle::State,
    status::{LineFlaws, Origin},
    text::grouped,
};
use ostler_meter::Standing;

use super::Supervisor;

impl Supervisor {
    pub fn id(&self) -> ostler_ledger::AgentId {
        self.account.id
    }

    pub fn standing(&self) -> Standing {
        self.account.standing()
    }

    pub fn detail(&self) -> Detail {
        let manifest = &self.registration.manifest;
        Detail {
            instance: self.instance(),
            pause: manifest.pause.here(),
            interaction: manifest.interaction.here(),
            takes_turns: self.speaks_acp() || self.is_engine(),
            restored: false,
            notes: Vec::new(),
        }
    }

    pub fn instance(&self) -> Instance {
        let (status, standing) = (&self.status, self.account.standing());
        let live = status.state.is_live();
        let supervision = match self.registration.origin {
            Origin::Foreground => Supervision::Session,
            Origin::File(_) | Origin::BuiltIn | Origin::Engine => Supervision::Detached,
        };
        Instance {
            name: self.name.clone(),
            kind: self.registration.manifest.kind.clone(),
            state: status.state,
            restart_count: status.streak.restarts,
            restart_policy: self.config.parsed("restart.policy").unwrap_or_default(),
            failed_cause: status.failed_cause.clone(),
            usage: Usage::of(&standing.spent, standing.terms.rates.is_some()),
            metering_source: self.metering(),
            acp_context_usage: status.spawn.conversation.context.clone().filter(|_| live),
            usage_gap: self.usage_gap(standing.spent.cumulative.tokens()),
            supervision: live.then_some(supervision),
            agent_home: self.home(),
            pid: status.spawn.process.as_ref().filter(|_| live).map(|process| process.pid),
            run_id: status.run_is_open().then(|| status.run.to_string()),
            restart_at: status.restart_at.map(|at| format!("{at:.0}")),
            url: self.hosting.address().map(|address| format!("https://{address}/")),
            flawed_usage_lines: (status.flaws != LineFlaws::default()).then(|| status.flaws.clone()),
            pool: self.pool(),
            pool_budget: standing.pool.as_ref().and_then(|pool| pool.budget),
            warnings: self.warnings(&standing),
            budget: BudgetView::of(&standing.terms.budget, &standing.spent, standing.breaches),
        }
    }

    fn warnings(&self, standing: &Standing) -> Vec<String> {
        let mut warnings: Vec<_> = standing.breaches.iter().chain(&standing.above).map(ToString::to_string).collect();
        warnings.extend(standing.pool.iter().flat_map(|pool| &pool.hindrance).map(ToString::to_string));
        if let Some(breach) =
            self.status.ended_by.filter(|_| warnings.is_empty() && self.status.state != State::Registered)
        {
            warnings.push(format!("its last run ended at a limit: {breach}"));
        }
        if self.live.as_ref().is_some_and(|live| live.stalled) {
            warnings.push("its log cannot be written, so it is held until it can; the disk may be full".into());
        }
        let LineFlaws { rejected, last_problem, reused_sequences } = &self.status.flaws;
        if let Some(problem) = last_problem {
            warnings.push(format!("bad usage lines, not counted: {}; the last: {problem}", grouped(*rejected)));
        }
        let totals = &standing.spent.cumulative;
        let unpriced =
            if totals.unpriced < totals.tokens() || standing.terms.rates.is_some() { totals.unpriced } else { 0 };
        for (count, what) in [
            (*reused_sequences, "usage lines that repeated a sequence with other counts, all counted"),
            (unpriced, "unpriced tokens, missing from the dollar figures"),
            (totals.estimates, "calls charged by estimate"),
            (totals.unmetered, "unmetered calls, missing from all figures"),
        ] {
            warnings.extend((count > 0).then(|| format!("{what}: {}", grouped(count))));
        }
        for setbacks in
            self.run.iter().flat_map(|run| &run.lanes).map(|lane| lane.setbacks()).filter(|it| it.failing > 0)
        {
            let (what, key) = setbacks.last_failure();
            warnings.push(format!(
                "failed calls in a row: {}; the provider {what}; check {key}",
                grouped(setbacks.failing)
            ));
        }
        warnings.extend(self.lane_refusal().map(|why| format!("a call was refused: {why}")));
        warnings.extend(self.hosting.trouble.clone());
        warnings.extend(self.shared.ledger.health().err().map(|error| error.to_string()));
        warnings
    }

    pub(super) fn lane_refusal(&self) -> Option<String> {
        self.run.iter().flat_map(|run| &run.lanes).find_map(|lane| lane.refusal())
    }
}
