//! Connections that no caller answers for yet.

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv6Addr},
};

use tokio_util::sync::CancellationToken;

const PLACES: usize = 512;

/// When it is full, the network with the most places loses its oldest, so holding places shuts nobody out.
#[derive(Default)]
pub struct Lobby(VecDeque<(IpAddr, CancellationToken)>);

impl Lobby {
    /// The token is cancelled when the place is lost. Cancel it to give the place up.
    pub fn enter(&mut self, from: IpAddr) -> CancellationToken {
        if self.0.len() == PLACES {
            self.0.retain(|(_, place)| !place.is_cancelled());
        }
        if self.0.len() == PLACES {
            let mut held = HashMap::<IpAddr, usize>::new();
            self.0.iter().for_each(|(network, _)| *held.entry(*network).or_default() += 1);
            let most = held.values().max();
            let oldest = self.0.iter().position(|(network, _)| held.get(network) == most);
            oldest.and_then(|at| self.0.remove(at)).iter().for_each(|(_, place)| place.cancel());
        }
        let place = CancellationToken::new();
        self.0.push_back((network(from), place.clone()));
        place
    }
}

/// One machine may have a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_network_displaces_only_itself() {
        let mut lobby = Lobby::default();
        let caller = lobby.enter([192, 0, 2, 1].into());
        let crowd: Vec<_> = (0..2000).map(|n| lobby.enter([0x2001, 0xdb8, 0, 0, 0, 0, 0, n].into())).collect();
        assert!(!caller.is_cancelled());
        assert_eq!(crowd.iter().position(|place| !place.is_cancelled()), Some(2000 - (PLACES - 1)));
    }
}
