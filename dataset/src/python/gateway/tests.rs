use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;

use chunkbench_storage::store::{MemoryStore, Reply, Store};
use proptest::prelude::*;

use super::*;
use crate::Stop;

fn offered(store: Arc<dyn ReadableStore>, in_flight: usize) -> (Gateway, Lease) {
    let gateway = Gateway::start().unwrap();
    let lease = gateway
        .offer(
            Metered::new(store, Stop::default()),
            "run/a b.zarr",
            in_flight,
        )
        .unwrap();
    (gateway, lease)
}

fn filled() -> Arc<MemoryStore> {
    let store = Arc::new(MemoryStore::default());
    for key in ["run/a b.zarr/X/0", "run/a b.zarr2/X/0", "run/other"] {
        store.put(key, b"0123456789").unwrap();
    }
    store
}

fn request(method: &str, url: &str, header: &str) -> String {
    let (address, path) = url
        .strip_prefix("http://")
        .unwrap()
        .split_once('/')
        .unwrap();
    let mut connection = TcpStream::connect(address).unwrap();
    connection
        .write_all(
            format!("{method} /{path} HTTP/1.1\r\n{header}Connection: close\r\n\r\n").as_bytes(),
        )
        .unwrap();
    io::read_to_string(connection).unwrap()
}

#[test]
fn ranges_and_heads_are_served_and_counted() {
    let (_gateway, lease) = offered(filled(), 4);
    let url = format!("{}/X/0", lease.url);
    for (range, part, body) in [
        ("2-4", "2-4/10", "234"),
        ("-3", "7-9/10", "789"),
        ("8-", "8-9/10", "89"),
    ] {
        let response = request("GET", &url, &format!("Range: bytes={range}\r\n"));
        assert!(
            response.starts_with("HTTP/1.1 206") && response.contains(part),
            "{response}"
        );
        assert!(response.ends_with(&format!("\r\n\r\n{body}")));
    }
    assert!(request("GET", &url, "").ends_with("\r\n\r\n0123456789"));
    let head = request("HEAD", &url, "");
    assert!(head.contains("Content-Length: 10\r\n") && head.ends_with("\r\n\r\n"));
    assert!(request("GET", &url, "Range: bytes=10-20\r\n").starts_with("HTTP/1.1 416"));
    assert!(request("GET", &format!("{url}1"), "").starts_with("HTTP/1.1 404"));
    assert_eq!(
        lease.take_counts(),
        ReadCounts {
            requests: 7,
            bytes: 3 + 3 + 2 + 10,
            retries: 0
        }
    );
}

#[test]
fn only_the_offered_key_is_readable_and_only_while_it_is_offered() {
    let (gateway, lease) = offered(filled(), 4);
    let url = lease.url.clone();
    let outside = [
        "/../other",
        "/%2e%2e/other",
        "/X%2F..%2F..%2Fother",
        "2/X/0",
    ]
    .map(|rest| format!("{url}{rest}"));
    for url in outside
        .iter()
        .chain([&format!("http://{}/run/other", gateway.address)])
    {
        assert!(request("GET", url, "").starts_with("HTTP/1.1 403"), "{url}");
    }
    for method in ["PUT", "DELETE"] {
        assert!(request(method, &format!("{url}/X/0"), "").starts_with("HTTP/1.1 405"));
    }
    assert_eq!(lease.take_counts().requests, 0);
    drop(lease);
    assert!(request("GET", &format!("{url}/X/0"), "").starts_with("HTTP/1.1 403"));
}

/// Lets reads finish only in groups, and notes the most that were inside at once.
struct Crowd {
    group: Barrier,
    inside: AtomicUsize,
    most: AtomicUsize,
}

impl ReadableStore for Crowd {
    fn read(&self, _: &str, _: &ByteSpan, _: &mut Buffer) -> Result<Reply> {
        self.most
            .fetch_max(self.inside.fetch_add(1, Relaxed) + 1, Relaxed);
        self.group.wait();
        thread::sleep(Duration::from_millis(20));
        self.inside.fetch_sub(1, Relaxed);
        Err(Error::invalid("the store is down"))
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

#[test]
fn exactly_the_asked_requests_are_in_flight_and_a_failure_is_kept() {
    let crowd = Arc::new(Crowd {
        group: Barrier::new(12),
        inside: 0.into(),
        most: 0.into(),
    });
    let (_gateway, lease) = offered(crowd.clone(), 12);
    thread::scope(|scope| {
        for _ in 0..36 {
            scope.spawn(|| assert!(request("GET", &lease.url, "").starts_with("HTTP/1.1 424")));
        }
    });
    assert_eq!(crowd.most.load(Relaxed), 12);
    assert_eq!(lease.check().unwrap_err().cause(), "the store is down");
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_range_header_gives_a_span_that_is_not_reversed(value in "(bytes=)?[-0-9, ]{0,24}|\\PC{0,9}") {
        let text = format!("GET / HTTP/1.1\r\nRange: {value}\r\n\r\n");
        let range = read_head(&mut text.as_bytes()).unwrap().span.clip(1000);
        prop_assert!(range.start <= range.end && range.end <= 1000);
    }
}
