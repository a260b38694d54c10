//! A read-only HTTP server on loopback, through which Python readers get our link and our counts.
//!
//! Each connection has a thread of its own, so the only limit on concurrency is the one asked for.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read as _, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::store::{Counts, Metered, Read, Span, child};
use parking_lot::{Condvar, Mutex};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, Result};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub struct Gateway {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    offer: Mutex<Option<Arc<Offer>>>,
    closed: AtomicBool,
}

/// What is served during one sample.
struct Offer {
    /// The URL's path for `key`. Other users of the machine cannot guess it.
    path: String,
    key: String,
    store: Metered,
    /// The requests that only asked for a size.
    heads: AtomicU64,
    free: Mutex<usize>,
    freed: Condvar,
    failure: Mutex<Option<Error>>,
}

/// Serves one file or folder until it is dropped.
pub struct Lease {
    pub url: String,
    offer: Arc<Offer>,
    shared: Arc<Shared>,
}

impl Gateway {
    pub fn start() -> Result<Self> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(|error| cannot_start(&error))?;
        let address = listener
            .local_addr()
            .map_err(|error| cannot_start(&error))?;
        let shared = Arc::new(Shared::default());
        let served = shared.clone();
        thread::spawn(move || {
            for connection in listener
                .incoming()
                .take_while(|_| !served.closed.load(Relaxed))
            {
                let shared = served.clone();
                let serve =
                    |connection| thread::Builder::new().spawn(move || serve(&connection, &shared));
                if connection.and_then(serve).is_err() {
                    // We are out of descriptors or threads, until another connection ends.
                    thread::sleep(Duration::from_millis(10));
                }
            }
        });
        Ok(Self { address, shared })
    }

    /// Serves `key` and what lies under it at a new URL, so that no cache outlives a sample.
    pub fn offer(&self, store: Metered, key: &str, in_flight: usize) -> Result<Lease> {
        let mut secret = [0; 16];
        let random = std::fs::File::open("/dev/urandom")
            .and_then(|mut source| source.read_exact(&mut secret));
        random.map_err(|error| cannot_start(&error))?;
        // A reader may tell the format by the name's ending.
        let name = key
            .rsplit('/')
            .next()
            .filter(|name| !name.is_empty())
            .unwrap_or("root.zarr");
        let secret = u128::from_le_bytes(secret);
        let offer = Arc::new(Offer {
            path: format!("/{secret:032x}/{name}"),
            key: key.into(),
            store,
            free: Mutex::new(in_flight.max(1)),
            freed: Condvar::new(),
            heads: AtomicU64::default(),
            failure: Mutex::default(),
        });
        *self.shared.offer.lock() = Some(offer.clone());
        let url = format!(
            "http://{}/{secret:032x}/{}",
            self.address,
            utf8_percent_encode(name, ESCAPED)
        );
        Ok(Lease {
            url,
            offer,
            shared: self.shared.clone(),
        })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shared.closed.store(true, Relaxed);
        // Wakes the thread that waits for a connection.
        let _ = TcpStream::connect(self.address);
    }
}

impl Lease {
    /// The counts since the last call.
    pub fn take(&self) -> Counts {
        self.offer.store.take()
    }

    /// How many requests since the last call only asked for a size.
    pub fn take_sizes(&self) -> u64 {
        self.offer.heads.swap(0, Relaxed)
    }

    /// Fails if the store did, which says more than the HTTP status that the reader saw.
    pub fn check(&self) -> Result<()> {
        self.offer.failure.lock().take().map_or(Ok(()), Err)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.shared.offer.lock() = None;
    }
}

impl Offer {
    /// The key that a URL's path names, unless that lies outside what is offered.
    fn key_of(&self, target: &str) -> Option<String> {
        let path = percent_decode_str(target.split('?').next()?)
            .decode_utf8()
            .ok()?;
        let rest = path
            .strip_prefix(&self.path)
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        let mut parts = rest.split('/').filter(|part| !part.is_empty());
        parts.try_fold(self.key.clone(), |key, part| {
            (!matches!(part, "." | "..") && !part.contains('\0')).then(|| child(&key, part))
        })
    }

    /// Reads when there is room for one more request, and gives the object's size.
    fn read(&self, key: &str, span: &Span, body: &mut Buffer) -> Result<Option<u64>> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        drop(free);
        let reply = self.store.read(key, span, body);
        *self.free.lock() += 1;
        self.freed.notify_one();
        reply
            .map(|reply| reply.size)
            .inspect_err(|error| _ = self.failure.lock().get_or_insert(error.clone()))
    }
}

fn cannot_start(error: &io::Error) -> Error {
    Error::invalid(format!("cannot start the gateway on loopback: {error}"))
}

struct Head {
    method: String,
    target: String,
    span: Span,
    close: bool,
}

fn serve(mut connection: &TcpStream, shared: &Shared) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let mut input = BufReader::new(connection);
    while let Some(head) = read_head(&mut input) {
        let offer = shared.offer.lock().clone();
        let mut body = Buffer::default();
        let mut response = format!("HTTP/1.1 {}", respond(&head, offer.as_deref(), &mut body));
        let _ = write!(
            response,
            "\r\nConnection: {}\r\n\r\n",
            if head.close { "close" } else { "keep-alive" }
        );
        connection.write_all(response.as_bytes())?;
        connection.write_all(&body)?;
        if head.close {
            break;
        }
    }
    Ok(())
}

/// The status and the headers. The bytes to send after them are left in `body`.
fn respond(head: &Head, offer: Option<&Offer>, body: &mut Buffer) -> String {
    let empty = |status: &str| format!("{status}\r\nContent-Length: 0");
    let span = match head.method.as_str() {
        "GET" => head.span.clone(),
        "HEAD" => Span::Range(0..0),
        _ => return empty("405 Method Not Allowed\r\nAllow: GET, HEAD"),
    };
    // Not 404, which a Zarr reader would take for a chunk of fill values.
    let Some((offer, key)) = offer.and_then(|offer| Some((offer, offer.key_of(&head.target)?)))
    else {
        return empty("403 Forbidden");
    };
    offer
        .heads
        .fetch_add(u64::from(head.method == "HEAD"), Relaxed);
    let size = match offer.read(&key, &span, body) {
        Ok(Some(size)) => size,
        Ok(None) => return empty("404 Not Found"),
        Err(_) => {
            body.truncate(0);
            // Not 5xx, which libraries retry for minutes. The store has made its own retries.
            return empty("424 Failed Dependency");
        }
    };
    let range = span.clip(size);
    match span {
        _ if head.method == "HEAD" => {
            format!("200 OK\r\nAccept-Ranges: bytes\r\nContent-Length: {size}")
        }
        Span::Whole => format!(
            "200 OK\r\nAccept-Ranges: bytes\r\nContent-Length: {}",
            body.len()
        ),
        _ if range.is_empty() => empty(&format!(
            "416 Range Not Satisfiable\r\nContent-Range: bytes */{size}"
        )),
        _ => {
            let (first, last, len) = (range.start, range.end - 1, body.len());
            format!(
                "206 Partial Content\r\nContent-Range: bytes {first}-{last}/{size}\r\nContent-Length: {len}"
            )
        }
    }
}

/// The next request, or `None` if the connection ends or does not speak HTTP.
fn read_head(input: &mut impl BufRead) -> Option<Head> {
    let mut lines = input.take(MAX_HEAD_BYTES).lines();
    let first = lines.next()?.ok()?;
    let [method, target, version] = first.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    // We do not read a body, so nothing may follow a request that can have one.
    let close = version != "HTTP/1.1" || !matches!(method, "GET" | "HEAD");
    let mut head = Head {
        method: method.into(),
        target: target.into(),
        span: Span::Whole,
        close,
    };
    loop {
        let line = lines.next()?.ok()?.to_ascii_lowercase();
        match line.split_once(':') {
            // HTTP lets a server ignore a range that it does not understand.
            Some(("range", value)) => head.span = parse_range(value).unwrap_or(Span::Whole),
            Some(("connection", value)) => head.close |= value.contains("close"),
            Some(_) => {}
            None => return line.is_empty().then_some(head),
        }
    }
}

fn parse_range(value: &str) -> Option<Span> {
    /// Larger than any object, and small enough for a server that parses it as signed.
    const END: u64 = 1 << 62;
    let (first, last) = value.trim().strip_prefix("bytes=")?.split_once('-')?;
    if first.is_empty() {
        return last.parse().ok().map(Span::Suffix);
    }
    let start = first.parse().ok()?;
    let end = if last.is_empty() {
        END
    } else {
        last.parse::<u64>().ok()?.saturating_add(1).min(END)
    };
    (start < end).then_some(Span::Range(start..end))
}

#[cfg(test)]
mod tests;
