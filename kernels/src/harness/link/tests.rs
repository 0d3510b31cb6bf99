use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

use super::{connect::Offer, *};
use crate::contract::{
    Outcome,
    test_context::{TestContext, pairing},
};

/// A context that changes its worker's offer on the way to the partner.
struct Tampering<F>(TestContext, F);

impl<F: FnMut(&mut Offer)> JobContext for Tampering<F> {
    fn exchange(&mut self, payload: &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
        let mut offer = serde_json::from_slice(payload).unwrap();
        self.1(&mut offer);
        self.0.exchange(&serde_json::to_vec(&offer).unwrap())
    }

    fn line_up(&mut self) -> Result<(), Stop> {
        self.0.line_up()
    }

    fn working_on(&mut self, cell: Option<u32>) {
        self.0.working_on(cell);
    }

    fn report(&mut self, cell: u32, outcome: Outcome) {
        self.0.report(cell, outcome);
    }
}

/// Opens both ends, passing each rank's offer through `tamper`.
fn open_with(seconds: u64, tamper: impl Fn(usize, &mut Offer) + Sync) -> [Result<Link, Stop>; 2] {
    pairing(&[], |mut job, context| {
        job.timeout = Duration::from_secs(seconds);
        let mut context = Tampering(context, |offer: &mut Offer| tamper(job.rank, offer));
        Link::open(&job, &mut context)
    })
}

fn open() -> [Link; 2] {
    open_with(60, |_, _| {}).map(Result::unwrap)
}

/// An address that refuses connections for as long as the socket is kept.
fn refusing() -> (SocketAddr, Socket) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    socket.bind(&any_port.into()).unwrap();
    (socket.local_addr().unwrap().as_socket().unwrap(), socket)
}

/// An address that takes connections and never says a word.
fn silent() -> (SocketAddr, TcpListener) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    (listener.local_addr().unwrap(), listener)
}

fn lead_all_to(offer: &mut Offer, address: SocketAddr) {
    for offered in &mut offer.addresses {
        offered.address = address;
    }
}

fn unreachable(end: Result<Link, Stop>) -> String {
    match end {
        Err(Stop::Unreachable(reason)) => reason,
        other => panic!("expected Unreachable, got {other:?}"),
    }
}

#[test]
fn one_exchange_opens_a_link_that_swaps_large_messages() {
    let [a, b] = pairing(&[], |job, mut context| {
        let mut link = Link::open(&job, &mut context).unwrap();
        assert_eq!((context.exchanges, link.interface()), (1, "lo"));
        assert_eq!(link.local_end().address.unwrap(), "127.0.0.1");
        assert_eq!(link.route().to.nic.unwrap(), "lo");
        link.sync().unwrap();
        link.swap(&job.nodes[job.rank].repeat(1_000_000)).unwrap()
    });
    assert!(a == "b".repeat(1_000_000) && b == "a".repeat(1_000_000));
}

#[test]
fn better_addresses_that_refuse_or_stay_silent_are_passed_over() {
    let ((refused, _socket), (mute, _listener)) = (refusing(), silent());
    let [mut a, mut b] = open_with(60, |_, offer| {
        for address in [refused, mute] {
            offer.addresses.insert(0, offer.addresses[0].clone());
            offer.addresses[0].address = address;
        }
    })
    .map(Result::unwrap);
    a.send(&7).unwrap();
    assert_eq!(b.receive(), Ok(7));
}

#[test]
fn a_cut_in_either_direction_or_both_tells_both_ends_what_was_tried() {
    let (refused, _socket) = refusing();
    for (deaf, said) in [
        ([true, false], ["b cannot reach a"; 2]),
        ([false, true], ["a cannot reach b"; 2]),
        ([true, true], ["a cannot reach b", "b cannot reach a"]),
    ] {
        let ends = open_with(4, |rank, offer| {
            if deaf[rank] {
                lead_all_to(offer, refused);
            }
        });
        for (reason, said) in ends.map(unreachable).iter().zip(said) {
            assert!(reason.starts_with(said), "{reason}");
            let tried = format!("{refused} (lo): Connection refused");
            assert!(reason.contains(&tried), "{reason}");
        }
    }
}

#[test]
fn a_partner_that_takes_the_call_and_is_silent_is_not_laid_to_the_network() {
    let (mute, _listener) = silent();
    for end in open_with(1, |_, offer| lead_all_to(offer, mute)) {
        assert!(matches!(end, Err(Stop::PartnerGone(r)) if r.contains("connected, but no answer")));
    }
}

#[test]
fn strangers_at_the_port_are_told_nothing_and_keep_nobody_out() {
    let strangers = std::sync::Mutex::new(Vec::new());
    let [mut a, mut b] = open_with(60, |_, offer| {
        for words in [&b""[..], b"half", &[b'!'; 17]] {
            let mut stranger = TcpStream::connect(offer.addresses[0].address).unwrap();
            stranger.write_all(words).unwrap();
            strangers.lock().unwrap().push(stranger);
        }
    })
    .map(Result::unwrap);
    b.send(&7).unwrap();
    assert_eq!(a.receive(), Ok(7));
    for mut stranger in strangers.into_inner().unwrap() {
        assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0);
    }
}

#[test]
fn a_wrong_secret_opens_nothing() {
    let ends = open_with(4, |rank, offer| {
        for address in &mut offer.addresses {
            [&mut address.knock, &mut address.answer][rank][15] ^= 1;
        }
    });
    for reason in ends.map(unreachable) {
        assert!(reason.contains("another program answers"), "{reason}");
    }
}

#[test]
fn another_network_stacks_loopback_is_never_dialled() {
    let ends = open_with(1, |_, offer| offer.stack = "elsewhere".into());
    for reason in ends.map(unreachable) {
        assert!(reason.contains("only loopback addresses"), "{reason}");
    }
}

#[test]
fn an_interface_that_is_not_there_is_named() {
    for end in pairing(&[], |mut job, mut context| {
        job.site.interfaces = vec!["absent0".into()];
        Link::open(&job, &mut context)
    }) {
        assert!(matches!(end, Err(Stop::Error(r)) if r.contains("absent0") && r.contains("lo")));
    }
}

#[test]
fn a_closed_link_means_that_the_partner_is_gone() {
    let [mut a, b] = open();
    drop(b);
    assert!(matches!(a.sync(), Err(Stop::PartnerGone(r)) if r.contains("on b")));
}

#[test]
fn oversized_and_malformed_messages_are_refused() {
    let [mut a, mut b] = open();
    let too_long = "x".repeat(MAX_MESSAGE_BYTES);
    assert!(matches!(a.send(&too_long), Err(Stop::Error(_))));
    a.send(&"seven").unwrap();
    assert!(matches!(b.receive::<u32>(), Err(Stop::Error(_))));
    a.write(&u32::MAX.to_le_bytes()).unwrap();
    assert!(matches!(b.receive::<u32>(), Err(Stop::Error(r)) if r.contains("limit")));
}
