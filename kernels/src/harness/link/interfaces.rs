//! This node's addresses, and which of them to prefer.

use std::{fs, net::IpAddr};

use crate::{contract::Stop, platform::inventory};

/// More than any node has of useful ones, and few enough for one exchange.
pub(super) const MAX_ADDRESSES: usize = 32;

/// How the interfaces of containers, virtual machines, tunnels and management controllers begin.
const LAST_RESORTS: &[&str] = &[
    "docker",
    "br-",
    "virbr",
    "veth",
    "cni",
    "flannel",
    "cali",
    "cilium",
    "kube",
    "podman",
    "lxc",
    "lxd",
    "tun",
    "tap",
    "wg",
    "tailscale",
    "usb",
    "idrac",
    "bmc",
];

#[derive(Clone, Debug)]
pub(super) struct Address {
    pub interface: String,
    pub ip: IpAddr,
}

/// The network as one worker sees it.
#[derive(Clone, Debug)]
pub(super) struct Network {
    /// The same for two workers only if they are in one network namespace of one host.
    pub stack: String,
    pub addresses: Vec<Address>,
}

impl Network {
    pub fn here() -> Result<Self, Stop> {
        let found = if_addrs::get_if_addrs()
            .map_err(|error| Stop::Error(format!("cannot list network interfaces: {error}")))?;
        let addresses = found
            .into_iter()
            // A link-local IPv6 address means nothing without the dialling end's interface.
            .filter(|found| !(found.ip().is_ipv6() && found.is_link_local()))
            .map(|found| Address {
                ip: found.ip(),
                interface: found.name,
            });
        let namespace = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
        Ok(Self {
            stack: format!("{} {}", inventory::boot_id(), namespace.display()),
            addresses: addresses.collect(),
        })
    }

    pub fn interface_of(&self, ip: IpAddr) -> Option<&str> {
        let address = self.addresses.iter().find(|address| address.ip == ip)?;
        Some(&address.interface)
    }

    /// The addresses of the `allowed` interfaces, or of all if none is named, best first.
    pub fn ranked(&self, allowed: &[String]) -> Vec<&Address> {
        let mut usable: Vec<_> = self.addresses.iter().collect();
        usable.retain(|address| place(allowed, &address.interface).is_some());
        usable.sort_by_key(|&address| {
            let Address { interface, ip } = address;
            let place = place(allowed, interface);
            (place, address.class(), ip.is_ipv6(), interface)
        });
        usable.truncate(MAX_ADDRESSES);
        usable
    }
}

/// An interface's place in a site's list, where an empty list allows all alike.
pub(super) fn place(allowed: &[String], interface: &str) -> Option<usize> {
    if allowed.is_empty() {
        return Some(0);
    }
    allowed.iter().position(|name| name == interface)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Loopback,
    InfiniBand,
    Ordinary,
    LastResort,
}

impl Address {
    fn class(&self) -> Class {
        let named = |start: &&str| self.interface.starts_with(start);
        let link_local = matches!(self.ip, IpAddr::V4(ip) if ip.is_link_local());
        if self.ip.is_loopback() {
            Class::Loopback
        } else if link_local || LAST_RESORTS.iter().any(named) {
            Class::LastResort
        } else if named(&"ib") {
            Class::InfiniBand
        } else {
            Class::Ordinary
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(allowed: &[&str]) -> Vec<String> {
        let addresses = [
            ("docker0", "172.17.0.1"),
            ("eth0", "2001:db8::1"),
            ("eth0", "10.0.0.1"),
            ("enx0", "169.254.3.1"),
            ("ib0", "10.1.0.1"),
            ("lo", "127.0.0.1"),
        ]
        .map(|(interface, ip)| Address {
            interface: interface.into(),
            ip: ip.parse().unwrap(),
        });
        let network = Network {
            stack: String::new(),
            addresses: addresses.into(),
        };
        let allowed: Vec<_> = allowed.iter().map(|&name| name.into()).collect();
        let ranked = network.ranked(&allowed);
        ranked.iter().map(|found| found.ip.to_string()).collect()
    }

    #[test]
    fn fabrics_come_before_ethernet_and_container_bridges_after() {
        assert_eq!(
            ranked(&[]).join(" "),
            "127.0.0.1 10.1.0.1 10.0.0.1 2001:db8::1 172.17.0.1 169.254.3.1"
        );
    }

    #[test]
    fn a_sites_list_gives_the_order_and_rules_out_the_rest() {
        assert_eq!(
            ranked(&["docker0", "absent0", "eth0"]).join(" "),
            "172.17.0.1 10.0.0.1 2001:db8::1"
        );
    }
}
