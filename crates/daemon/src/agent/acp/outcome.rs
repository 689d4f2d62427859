//! What a turn came to. The meter's word counts for more than the agent's, which may call anything a normal end.

use ostler_core::{
    Error, ErrorKind, Result,
    turn::{Mark, Outcome, TurnUsage},
};
use ostler_meter::Setbacks;
use ostler_turn::acp::{self, Failure};
use serde_json::Value;

use crate::agent::{
    Agent, Supervisor,
    turn::{CAPPED, SIDE_CALLS, was_refused},
};

/// How following a turn ended.
pub enum End {
    Answered(Result<Value, Failure>),
    /// The agent was stopped, crashed, or was frozen by its budget.
    Halted,
}

impl Supervisor {
    pub(super) fn setbacks(&self) -> Setbacks {
        self.run.as_ref().and_then(|run| run.lanes.first()).map(|lane| lane.setbacks()).unwrap_or_default()
    }
}

impl Agent {
    pub(super) async fn outcome(
        &self,
        mark: &Mark,
        end: End,
        stopped: Option<&str>,
        before: Setbacks,
    ) -> Result<Outcome> {
        let _ = tokio::time::timeout(SIDE_CALLS, self.calls_settled()).await;
        let (name, standing) = (self.name(), self.peek().account.standing());
        let usage = TurnUsage::between(&mark.spent_before, &standing.spent.cumulative);
        let reached_model = usage.output_tokens > 0;
        let cut = |stop_reason: &str, cut_short| Ok(Outcome { stop_reason: stop_reason.into(), usage, cut_short });
        let (breach, after, refusal, cause) = {
            let this = self.peek();
            let breach = standing.barred_by().or(this.status.ended_by);
            (breach, this.setbacks(), this.lane_refusal(), this.status.failed_cause.clone())
        };
        let was_refused = was_refused(before, after, reached_model);
        if let Some(why) = refusal.as_ref().filter(|_| after.forbidden > before.forbidden && !reached_model) {
            return cut("policy", Some(Error::failed(why).hint("`ostler policy explain` says why")));
        }
        if breach.is_some() || was_refused || after.curtailed > before.curtailed {
            let why = breach.map(|it| it.to_string()).or(refusal.filter(|_| was_refused));
            let why = why.as_deref().unwrap_or(CAPPED);
            let mut error = ErrorKind::Budget.error(format!("the budget cut the turn short: {why}"));
            if standing.spent.cumulative.estimates > mark.spent_before.estimates {
                error = error.hint(format!("a call was charged by estimate; see `ostler calls --agent {name}`"));
            }
            return cut("budget", Some(error));
        }
        // A stop cancels the turn, and the asker should hear of the stop.
        let is_stopping = self.peek().status.spawn.stop.is_some() || self.peek().has_halted(mark);
        let end = match end {
            End::Answered(Ok(result)) if is_stopping && acp::stop_reason(&result).as_deref() == Some("cancelled") => {
                End::Halted
            }
            end => end,
        };
        match (end, stopped) {
            (_, Some("timeout")) => {
                cut("timeout", Some(ErrorKind::TimedOut.error("the turn ran out of time, and was cancelled")))
            }
            (_, Some(reason)) => cut(reason, None),
            // Some agents give the provider's error as their reply, and call that a normal end.
            (End::Answered(answer), None) if after.failed > before.failed && !reached_model => {
                let said = answer.err().map(|failure| self.peek().mask(&format!(": {failure}"))).unwrap_or_default();
                let (what, key) = after.last_failure();
                let error = Error::failed(format!("'{name}' failed the turn, since its provider {what}{said}"));
                cut("error", Some(error.hint(format!("see `ostler calls --agent {name}`, and check {key}"))))
            }
            (End::Answered(Ok(result)), None) => match acp::stop_reason(&result) {
                Some(reason) => cut(&reason, None),
                None => {
                    Err(Error::failed(format!("'{name}' ended the turn with a malformed answer: it has no stopReason")))
                }
            },
            (End::Answered(Err(failure)), None) => {
                Err(Error::failed(self.peek().mask(&format!("'{name}' failed the turn: {failure}"))))
            }
            (End::Halted, None) => {
                let cause = cause.as_deref().unwrap_or("it was stopped, or exited");
                Err(Error::failed(format!("'{name}' ended during the turn: {cause}{}", self.last_errors())))
            }
        }
    }
}
