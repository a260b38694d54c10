//! Opens stores on loopback servers for the tests: MinIO, Azurite, and a small web server of our
//! own. Each store gets only the variables named here, so no other server is reached.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpRequestBody, HttpService};

use crate::buffer::Buffer;
use crate::store::remote::{Route, Transport, Variables, block_on};
use crate::store::{
    Access, ByteSpan, MemoryStore, ReadableStore, Reply, Store, Upload, azure, gcs, s3, web,
};
use crate::{Result, Stop};

/// Returns the variables that `scripts/minio` sets: the server, the key ID and the secret key.
fn minio_variables() -> [(&'static str, String); 3] {
    let variables = [
        "AWS_ENDPOINT_URL",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
    ]
    .map(|name| {
        (
            name,
            std::env::var(name).expect("run this under scripts/minio"),
        )
    });
    assert!(
        variables[0].1.starts_with("http://127.0.0.1:"),
        "run this under scripts/minio"
    );
    variables
}

/// Opens a new prefix on the MinIO that `scripts/minio` has started.
pub(crate) fn minio(name: &str, stop: &Stop) -> Arc<dyn Store> {
    let address = format!("s3://bench/{}/{name}", std::process::id());
    s3::open(
        &address.into(),
        &minio_variables().into_iter().collect(),
        Access::default(),
        stop,
    )
    .unwrap()
}

/// Opens a new public bucket on that MinIO as a GCS store. GCS's XML API has the requests of S3,
/// but not its credentials.
pub(super) fn gcs(name: &str) -> Arc<dyn Store> {
    let [(_, server), (_, key_id), (_, secret_key)] = minio_variables();
    // MinIO does not undo the escaping of a hyphen in a bucket's name.
    let bucket = format!("{}{}", name.replace('_', ""), std::process::id());
    let resources = [
        format!("arn:aws:s3:::{bucket}"),
        format!("arn:aws:s3:::{bucket}/*"),
    ];
    let statement = serde_json::json!({"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources});
    let policy = serde_json::json!({"Version": "2012-10-17", "Statement": [statement]});
    let keys = AwsCredential {
        key_id,
        secret_key,
        token: None,
    };
    for (query, body) in [("", String::new()), ("?policy=", policy.to_string())] {
        let mut request = http::Request::put(format!("{server}/{bucket}{query}"))
            .body(HttpRequestBody::from(body))
            .unwrap();
        AwsAuthorizer::new(&keys, "s3", "us-east-1")
            .try_authorize(&mut request, None)
            .unwrap();
        let transport = Transport::new(&Route::anywhere(&Variables::default())).unwrap();
        block_on(
            async move { transport.call(request).await.map(drop) },
            &Stop::default(),
        )
        .unwrap()
        .unwrap();
    }
    let variables = [("STORAGE_EMULATOR_HOST", server)];
    let access = Access {
        anonymous: true,
        ..Access::default()
    };
    gcs::open(
        &format!("gs://{bucket}/a").into(),
        &variables.into_iter().collect(),
        access,
        &Stop::default(),
    )
    .unwrap()
}

/// Opens a new prefix on the Azurite that `scripts/azurite` has started.
pub(super) fn azurite(name: &str) -> Arc<dyn Store> {
    const NAME: &str = "AZURE_STORAGE_CONNECTION_STRING";
    let given = std::env::var(NAME).unwrap_or_default();
    assert!(
        given.contains("BlobEndpoint=http://127.0.0.1:"),
        "run this under scripts/azurite"
    );
    let address = format!("az://bench/{}/{name}", std::process::id());
    azure::open(
        &address.into(),
        &[(NAME, given)].into_iter().collect(),
        Access::default(),
        &Stop::default(),
    )
    .unwrap()
}

/// A way in which real web servers behave, which the test server imitates.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Habit {
    /// Follows the standard.
    Plain,
    /// Redirects every request once.
    Redirects,
    /// Answers a range that covers all of an object with 200, and one past its end with no size.
    Terse,
    /// Answers the first of each four requests with 503.
    Busy,
    /// Cuts the first of each four replies short.
    Cuts,
}

pub(super) const HABITS: [Habit; 5] = [
    Habit::Plain,
    Habit::Redirects,
    Habit::Terse,
    Habit::Busy,
    Habit::Cuts,
];

/// A store whose reads go through a web server, and whose writes go straight to the memory that it
/// serves.
struct Served {
    web: Arc<dyn Store>,
    files: Arc<TestServer>,
}

/// A web server that serves the objects of a store in memory.
struct TestServer {
    memory: MemoryStore,
    habit: Habit,
    requests: AtomicU64,
    /// The failures that were planted since the last read.
    failures: AtomicU64,
}

/// Starts a web server with this habit, and opens it as a store.
pub(super) fn web(habit: Habit) -> Arc<dyn Store> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/files?sig=a/b", listener.local_addr().unwrap());
    let files = Arc::new(TestServer {
        memory: MemoryStore::default(),
        habit,
        requests: 0.into(),
        failures: 0.into(),
    });
    let served = files.clone();
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            served.serve(&connection.unwrap());
        }
    });
    let web = web::open(
        &address.into(),
        &Variables::default(),
        Access::default(),
        &Stop::default(),
    )
    .unwrap();
    Arc::new(Served { web, files })
}

impl TestServer {
    /// Answers one request, and spoils the reply if the habit says so.
    fn serve(&self, mut connection: &TcpStream) {
        let lines = BufReader::new(connection)
            .lines()
            .map(std::result::Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let range = head
            .iter()
            .find_map(|line| line.strip_prefix("range: bytes="));
        let (status, body) = self.reply(head[0].split(' ').nth(1).unwrap(), range);
        let is_turn = self.requests.fetch_add(1, Relaxed).is_multiple_of(4);
        let busy = is_turn && self.habit == Habit::Busy;
        let cut = is_turn && self.habit == Habit::Cuts && !body.is_empty();
        self.failures.fetch_add((busy || cut).into(), Relaxed);
        let status = if busy { "503 Busy" } else { &status };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        connection
            .write_all(&[head.as_bytes(), &body[..if cut { 0 } else { body.len() }]].concat())
            .unwrap();
    }

    /// Returns the correct reply to a request: the status with its headers, and the body.
    fn reply(&self, target: &str, range: Option<&str>) -> (String, Vec<u8>) {
        let path = target
            .strip_suffix("?sig=a/b")
            .expect("every request has the query");
        let folder = if self.habit == Habit::Redirects {
            "/moved/files/"
        } else {
            "/files/"
        };
        let Some(key) = path.strip_prefix(folder) else {
            return (format!("302 Found\r\nLocation: /moved{target}"), Vec::new());
        };
        let key = percent_encoding::percent_decode_str(key)
            .decode_utf8()
            .unwrap();
        let Some(bytes) = self.memory.get(&key).unwrap() else {
            let mut is_folder = false;
            self.memory
                .walk(&key, &mut |_, _| is_folder = true)
                .unwrap();
            let status = if is_folder {
                format!("301 Moved\r\nLocation: {path}/")
            } else {
                "404 Not Found".into()
            };
            return (status, b"no".into());
        };
        let size = bytes.len();
        let wanted = match range.and_then(|range| range.split_once('-')) {
            None => return ("200 OK".into(), bytes.to_vec()),
            Some(("", len)) => size.saturating_sub(len.parse().unwrap())..size,
            Some((first, last)) => {
                first.parse().unwrap()..size.min(last.parse::<usize>().unwrap() + 1)
            }
        };
        match self.habit {
            Habit::Terse if wanted == (0..size) => ("200 OK".into(), bytes.to_vec()),
            Habit::Terse if wanted.is_empty() => ("416 No".into(), Vec::new()),
            _ if wanted.is_empty() => (
                format!("416 No\r\nContent-Range: bytes */{size}"),
                Vec::new(),
            ),
            _ => (
                format!(
                    "206 Part\r\nContent-Range: bytes {}-{}/{size}",
                    wanted.start,
                    wanted.end - 1
                ),
                bytes[wanted].into(),
            ),
        }
    }
}

impl ReadableStore for Served {
    /// Checks that each planted failure counts as a retry, and leaves those out.
    fn read(&self, key: &str, span: &ByteSpan, out: &mut Buffer) -> Result<Reply> {
        let reply = self.web.read(key, span, out)?;
        assert_eq!(reply.retries, self.files.failures.swap(0, Relaxed));
        Ok(Reply {
            retries: 0,
            ..reply
        })
    }

    fn waits_for_network(&self) -> bool {
        true
    }
}

impl Store for Served {
    fn create(&self, key: &str) -> Result<Box<dyn Upload + '_>> {
        self.files.memory.create(key)
    }

    /// Calls `visit` with the key and size of the object `key`, or else of each object under
    /// `key/`.
    fn walk(&self, key: &str, visit: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.files.memory.walk(key, visit)
    }

    fn folders(&self, key: &str) -> Result<Vec<String>> {
        self.files.memory.folders(key)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.files.memory.delete(key)
    }

    fn location(&self, key: &str) -> String {
        percent_encoding::percent_decode_str(&self.web.location(key))
            .decode_utf8_lossy()
            .into()
    }
}
