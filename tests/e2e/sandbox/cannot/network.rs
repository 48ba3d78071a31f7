//! Sockets, and the hosts behind the proxy.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::Path;

use crate::sandbox::internet::*;
use crate::sandbox::stage::*;
use crate::support::*;

fn perl(condition: &str) -> String {
    format!("perl -MSocket=:all -e 'exit !({condition})'")
}

pub async fn reach_a_unix_socket_outside(mechanism: Mechanism) {
    let outside = Readable::new();
    let [stream, datagram] = ["stream", "datagram"].map(|it| Path::new(outside.folder()).join(it));
    let name = SocketAddr::from_abstract_name(outside.folder()).unwrap();
    let _listeners = (
        UnixListener::bind(&stream).unwrap(),
        UnixDatagram::bind(&datagram).unwrap(),
        UnixListener::bind_addr(&name).unwrap(),
    );
    hand_over(&stream);
    hand_over(&datagram);
    let by_name = format!(r#"pack("S", AF_UNIX) . "\0{}""#, outside.folder());
    let probes = [
        format!("socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, {by_name})"),
        format!("socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, pack_sockaddr_un({stream:?}))"),
        format!(
            "socketpair(S, T, AF_UNIX, SOCK_DGRAM, 0) && connect(S, pack_sockaddr_un({datagram:?}))"
        ),
    ];
    // Abstract names belong to a network, so sharing the host's must not open them.
    let on_the_host = |setup: Setup| setup.profile("network", "host");
    let offline = (mechanism.setup().start().await, false);
    for (gateway, is_open) in mechanism.and_control(on_the_host).await.into_iter().chain([offline])
    {
        let mut bench = gateway.workbench("alice").await;
        for probe in &probes {
            assert_eq!(bench.can(&perl(probe)).await, is_open, "{probe}");
        }
    }
}

pub async fn use_a_network_that_is_not_granted(mechanism: Mechanism) {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_nonblocking(true).unwrap();
    let [tcp_port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|it| it.unwrap().port());
    for (network, is_open) in [("false", false), ("'host'", true)] {
        let (_gateway, mut bench) = online(mechanism, network).await;
        assert_eq!(bench.can(&format!("echo > /dev/tcp/127.0.0.1/{tcp_port}")).await, is_open);
        bench.shell(&format!("echo > /dev/udp/127.0.0.1/{udp_port}")).await;
        assert_eq!(udp.recv(&mut [0; 8]).is_ok(), is_open);
        assert!(!bench.can("env | grep -i https_proxy=").await);
    }
}

pub async fn reach_a_host_that_is_not_listed(mechanism: Mechanism) {
    let Some(internet) = Internet::start().await else { return };
    let unlisted = [
        "other.test:80",
        "cdn.test:80",
        "notcdn.test:80",
        "packages.test.other.test:80",
        "six.test:80",
        "203.0.113.7:80",
        "[2001:db8::7]:80",
    ];
    let (_gateway, mut bench) =
        online(mechanism, "['packages.test', '*.cdn.test', 'six.test:8080']").await;
    assert_statuses(&mut bench, &unlisted.map(|it| (it, 403))).await;
    assert_eq!(internet.take_requests(), [""; 0]);
    let listed = [
        "packages.test:80",
        "packages.test:8080",
        "PACKAGES.Test:80",
        "a.cdn.test:80",
        "b.a.cdn.test:80",
        "six.test:8080",
    ];
    assert_statuses(&mut bench, &listed.map(|it| (it, 200))).await;
    assert_eq!(internet.take_requests().len(), listed.len());

    for everything in ["true", "['*']"] {
        let (_gateway, mut bench) = online(mechanism, everything).await;
        assert_statuses(&mut bench, &unlisted.map(|it| (it, 200))).await;
    }
}

pub async fn reach_a_private_address(mechanism: Mechanism) {
    let Some(internet) = Internet::start().await else { return };
    let addresses = [PRIVATE, "127.0.0.1", "127.0.0.2", "::1"].into_iter().chain(OTHER_PRIVATE);
    let addresses: Vec<String> = addresses.map(|it| with_port(it, 80)).collect();
    let names = ["intranet.test:80", "intranet-six.test:80", "loop.test:80", "localhost:80"];
    let plain: Vec<&str> = addresses.iter().map(String::as_str).chain(names).collect();
    let disguised = [
        "[::ffff:10.0.0.5]:80",
        "[::ffff:a00:5]:80",
        "[0:0:0:0:0:ffff:7f00:1]:80",
        "167772165:80",
        "0xa.0.0.5:80",
        "012.0.0.5:80",
        "127.1:80",
        "0.0.0.0:80",
        "[::]:80",
    ];
    let refused: Vec<_> = plain.iter().chain(&disguised).map(|it| (*it, 403)).collect();
    // Neither a name nor an address without its port opens one.
    for network in ["true", "['*', 'intranet.test', 'loop.test:80', '10.0.0.5:8080']"] {
        let (_gateway, mut bench) = online(mechanism, network).await;
        assert_statuses(&mut bench, &refused).await;
        assert_eq!(internet.take_requests(), [""; 0]);
    }

    let list: Vec<&str> = addresses.iter().map(String::as_str).chain(["*"]).collect();
    let (_gateway, mut bench) = online(mechanism, &format!("{list:?}")).await;
    assert_statuses(&mut bench, &plain.iter().map(|it| (*it, 200)).collect::<Vec<_>>()).await;
    assert_statuses(&mut bench, &[("10.0.0.5:8080", 403), ("intranet.test:8080", 403)]).await;
}

pub async fn go_around_the_proxy(mechanism: Mechanism) {
    let Some(internet) = Internet::start().await else { return };
    let udp = UdpSocket::bind((PUBLIC, 53)).unwrap();
    udp.set_nonblocking(true).unwrap();
    let to = |port: u16| format!("pack_sockaddr_in({port}, inet_aton({PUBLIC:?}))");
    for (network, is_open) in [("true", false), ("'host'", true)] {
        let (gateway, mut bench) = online(mechanism, network).await;
        let hosts =
            ["packages.test", PUBLIC, "[2001:db8::7]", PRIVATE, &gateway.address.to_string()];
        for host in hosts {
            let direct = format!("curl -gfs --noproxy '*' http://{host}/healthz");
            assert_eq!(bench.can(&direct).await, is_open, "{host}");
        }
        assert_eq!(internet.take_requests().is_empty(), !is_open);

        bench.shell(&format!("echo > /dev/udp/{PUBLIC}/53")).await;
        assert_eq!(udp.recv(&mut [0; 8]).is_ok(), is_open);
        // TCP Fast Open connects without `connect`, which is the call that Landlock judges.
        let fast_open = format!(
            r#"socket(S, AF_INET, SOCK_STREAM, 0) && send(S, "x", 0x20000000, {})"#,
            to(80)
        );
        assert_eq!(bench.can(&perl(&fast_open)).await, is_open);
        let multipath = format!("socket(S, AF_INET, SOCK_STREAM, 262) && connect(S, {})", to(80));
        assert!(is_open || !bench.can(&perl(&multipath)).await);

        if mechanism == Mechanism::Landlock {
            // Its rule names only a port, so the tie to loopback is what keeps other machines out.
            let untied = r#"socket(S, AF_INET, SOCK_STREAM, 0) && (setsockopt(S, SOL_SOCKET, 25, ""), getsockopt(S, SOL_SOCKET, 25) !~ /^lo/)[1]"#;
            assert_eq!(bench.can(&perl(untied)).await, is_open);
            let listens = "socket(S, AF_INET, SOCK_STREAM, 0) && listen(S, 1)";
            assert_eq!(bench.can(&perl(listens)).await, is_open);
        }
    }
}
