//! The gateway: a read-only HTTP server on loopback, through which Python reads one of our stores.
//! So Python's requests are counted, and slowed by a simulated network, just as our own are.
//!
//! Each connection has a thread of its own, so the only limit on concurrency is the one asked for.
//!
//! The gateway serves one file or folder at a time, the *offer*. The caller holds a *lease* on it,
//! which gives its URL and the counts of its requests.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read as _, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use chunkbench_storage::buffer::Buffer;
use chunkbench_storage::store::{ByteSpan, Metered, ReadCounts, ReadableStore, child};
use parking_lot::{Condvar, Mutex};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, Result};

/// The most bytes in a request's first line and headers.
const MAX_HEAD_BYTES: u64 = 64 << 10;
/// The characters that are percent-encoded in a URL.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// A running server. Dropping it stops the server from accepting connections.
pub struct Gateway {
    address: SocketAddr,
    shared: Arc<Shared>,
}

/// The state that the server's threads share with the gateway.
#[derive(Default)]
struct Shared {
    /// What is being served now, if anything.
    offer: Mutex<Option<Arc<Offer>>>,
    /// Set when the gateway is dropped.
    closed: AtomicBool,
}

/// One file or folder that is being served.
struct Offer {
    /// The path in the URL under which `key` is served. It has a random part, so that other users
    /// of the machine cannot guess it.
    path: String,
    /// The key of the file or folder in `store`.
    key: String,
    store: Metered,
    /// The number of HEAD requests, which only ask for a size.
    heads: AtomicU64,
    /// See [`Lease::stand_in_for_s3`].
    is_like_s3: AtomicBool,
    /// How many more requests may go to the store now. Together with `slot_freed`, it is a
    /// semaphore.
    free_slots: Mutex<usize>,
    slot_freed: Condvar,
    /// The store's first error since [`Lease::check`] was last called.
    failure: Mutex<Option<Error>>,
}

/// A handle on a file or folder that the gateway serves. Dropping it ends the serving.
pub struct Lease {
    /// The URL of the file or folder.
    pub url: String,
    offer: Arc<Offer>,
    shared: Arc<Shared>,
}

impl Gateway {
    /// Starts a server on a free port. It serves nothing until [`Gateway::offer`] is called.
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
                let start_thread =
                    |connection| thread::Builder::new().spawn(move || serve(&connection, &shared));
                let started = connection.and_then(start_thread);
                if started.is_err() {
                    // We are out of descriptors or threads, until another connection ends.
                    thread::sleep(Duration::from_millis(10));
                }
            }
        });
        Ok(Self { address, shared })
    }

    /// Serves `key` and what lies under it, with at most `in_flight` requests to the store at once.
    /// The URL is new each time, so that no reader's cache outlives a timing.
    pub fn offer(&self, store: Metered, key: &str, in_flight: usize) -> Result<Lease> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| cannot_start(&io::Error::other(error)))?;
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
            free_slots: Mutex::new(in_flight.max(1)),
            slot_freed: Condvar::new(),
            heads: AtomicU64::default(),
            is_like_s3: AtomicBool::default(),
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
    /// Makes fsspec's reads cost what they do on S3. There, s3fs asks for an object's size before it
    /// reads all of it, which fsspec does not do over plain HTTP.
    pub fn stand_in_for_s3(&self) {
        self.offer.is_like_s3.store(true, Relaxed);
    }

    /// Returns the counts of requests and bytes since the last call.
    pub fn take_counts(&self) -> ReadCounts {
        self.offer.store.take()
    }

    /// Returns the number of HEAD requests since the last call.
    pub fn take_head_count(&self) -> u64 {
        self.offer.heads.swap(0, Relaxed)
    }

    /// Fails with the store's first error since the last call, and forgets that error. It says more
    /// than the HTTP status that Python saw.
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
    /// Returns the store's key for the path in a request, or `None` if that lies outside the offer.
    fn key_of(&self, target: &str) -> Option<String> {
        let path = percent_decode_str(target.split('?').next()?)
            .decode_utf8()
            .ok()?;
        let rest = path
            .strip_prefix(&self.path)
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
        let mut key = self.key.clone();
        for part in rest.split('/').filter(|part| !part.is_empty()) {
            if matches!(part, "." | "..") || part.contains('\0') {
                return None;
            }
            key = child(&key, part);
        }
        Some(key)
    }

    /// Waits until one more request is allowed, and reads. It returns the object's size, or `None`
    /// if there is no such object.
    fn read(&self, key: &str, span: &ByteSpan, body: &mut Buffer) -> Result<Option<u64>> {
        let mut free = self.free_slots.lock();
        self.slot_freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        drop(free);
        let reply = self.store.read(key, span, body);
        *self.free_slots.lock() += 1;
        self.slot_freed.notify_one();
        if let Err(error) = &reply {
            self.failure.lock().get_or_insert(error.clone());
        }
        Ok(reply?.size)
    }
}

/// Returns the error for a gateway that could not be set up.
fn cannot_start(error: &io::Error) -> Error {
    Error::invalid(format!("cannot start the gateway on loopback: {error}"))
}

/// The parts of an HTTP request that we use.
struct RequestHead {
    method: String,
    /// The URL's path, still percent-encoded.
    target: String,
    /// The bytes that the `Range` header asks for.
    span: ByteSpan,
    /// Whether fsspec has sent it, whose HTTP client is aiohttp.
    is_from_fsspec: bool,
    /// Whether the connection is to be closed after the response.
    close: bool,
}

/// Answers the requests of one connection until it closes.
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

/// Answers one request. It returns the status and the headers, and leaves the bytes to send after
/// them in `body`.
fn respond(head: &RequestHead, offer: Option<&Offer>, body: &mut Buffer) -> String {
    let empty = |status: &str| format!("{status}\r\nContent-Length: 0");
    let span = match head.method.as_str() {
        "GET" => head.span.clone(),
        // Reading no bytes gives the object's size.
        "HEAD" => ByteSpan::Range(0..0),
        _ => return empty("405 Method Not Allowed\r\nAllow: GET, HEAD"),
    };
    // A path outside the offer gets 403. With 404, a Zarr reader would assume a chunk of fill
    // values.
    let Some((offer, key)) = offer.and_then(|offer| Some((offer, offer.key_of(&head.target)?)))
    else {
        return empty("403 Forbidden");
    };
    let asks_size_first =
        span == ByteSpan::Whole && head.is_from_fsspec && offer.is_like_s3.load(Relaxed);
    if head.method == "HEAD" || asks_size_first {
        offer.heads.fetch_add(1, Relaxed);
    }
    if asks_size_first {
        // The read that follows reports any failure.
        let _ = offer.read(&key, &ByteSpan::Range(0..0), body);
    }
    let size = match offer.read(&key, &span, body) {
        Ok(Some(size)) => size,
        Ok(None) => return empty("404 Not Found"),
        Err(_) => {
            body.truncate(0);
            // Libraries retry a 5xx status for minutes, and the store has made its own retries
            // already.
            return empty("424 Failed Dependency");
        }
    };
    let range = span.clip(size);
    match span {
        _ if head.method == "HEAD" => {
            format!("200 OK\r\nAccept-Ranges: bytes\r\nContent-Length: {size}")
        }
        ByteSpan::Whole => format!(
            "200 OK\r\nAccept-Ranges: bytes\r\nContent-Length: {}",
            body.len()
        ),
        _ if range.is_empty() => empty(&format!(
            "416 Range Not Satisfiable\r\nContent-Range: bytes */{size}"
        )),
        _ => {
            let first = range.start;
            let last = range.end - 1;
            let len = body.len();
            format!(
                "206 Partial Content\r\nContent-Range: bytes {first}-{last}/{size}\r\nContent-Length: {len}"
            )
        }
    }
}

/// Reads the first line and the headers of the next request. Returns `None` if the connection ends
/// or does not speak HTTP.
fn read_head(input: &mut impl BufRead) -> Option<RequestHead> {
    let mut lines = input.take(MAX_HEAD_BYTES).lines();
    let first = lines.next()?.ok()?;
    let [method, target, version] = first.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    // We do not read a body, so nothing may follow a request that can have one.
    let close = version != "HTTP/1.1" || !matches!(method, "GET" | "HEAD");
    let mut head = RequestHead {
        method: method.into(),
        target: target.into(),
        span: ByteSpan::Whole,
        is_from_fsspec: false,
        close,
    };
    loop {
        let line = lines.next()?.ok()?.to_ascii_lowercase();
        match line.split_once(':') {
            // HTTP lets a server ignore a range that it does not understand.
            Some(("range", value)) => head.span = parse_range(value).unwrap_or(ByteSpan::Whole),
            Some(("user-agent", value)) => head.is_from_fsspec = value.contains("aiohttp"),
            Some(("connection", value)) => head.close |= value.contains("close"),
            Some(_) => {}
            None => return line.is_empty().then_some(head),
        }
    }
}

/// Reads the value of a `Range` header that has one range, such as `bytes=0-99`.
fn parse_range(value: &str) -> Option<ByteSpan> {
    /// Larger than any object, and small enough for a server that parses it as signed.
    const END: u64 = 1 << 62;
    let (first, last) = value.trim().strip_prefix("bytes=")?.split_once('-')?;
    if first.is_empty() {
        return last.parse().ok().map(ByteSpan::Suffix);
    }
    let start = first.parse().ok()?;
    let end = if last.is_empty() {
        END
    } else {
        last.parse::<u64>().ok()?.saturating_add(1).min(END)
    };
    (start < end).then_some(ByteSpan::Range(start..end))
}

#[cfg(test)]
mod tests;
