use ostler_core::{Result, alert::AlertOrder};

use super::connection::Outgoing;
use crate::{alerts, fleet::Fleet};

pub async fn answer(fleet: &Fleet, order: AlertOrder, to: &mut Outgoing) -> Result<()> {
    match order {
        AlertOrder::Add { name, rule, env, cwd } => to.reply(alerts::add(fleet, name, rule, env, cwd).await?).await,
        AlertOrder::List => to.reply(alerts::list(&fleet.shared).await?).await,
        AlertOrder::Remove { name } => to.reply(alerts::remove(&fleet.shared, name).await?).await,
        AlertOrder::Test { name } => to.reply(alerts::test(&fleet.shared, name).await?).await,
    }
}
