//! Runs requests for threads that block: retries, time limits, stopping, and giving up on a server.
//!
//! A whole attempt runs on the runtime, so the caller is woken once, however many frames a body has.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use object_store::aws::{AmazonS3, AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use object_store::path::Path;
use object_store::{RetryConfig, StaticCredentialProvider};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Runtime;

use super::credentials::Credentials;
use super::fault::{Action, Context, Fault};
use super::profile::Profile;
use super::settings::{Route, Settings};
use super::transport::{PROGRESS, Progress, Transport};
use crate::store::Access;
use crate::{Error, ErrorKind, Result, Stop};

/// How often a waiting thread looks up.
const TICK: Duration = Duration::from_millis(100);
/// An attempt fails when nothing has moved for this long.
const STALL: Duration = Duration::from_secs(10);
/// A request fails when its stalls and pauses add up to this.
const PATIENCE: Duration = Duration::from_secs(20);
/// The same for a server that has never answered, or has been given up.
const SHORT_PATIENCE: Duration = Duration::from_secs(6);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The most attempts where more are unlikely to help.
const FEW_ATTEMPTS: u64 = 3;

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(16);
    tokio::runtime::Builder::new_multi_thread().worker_threads(threads).thread_name("s3").enable_all().build()
});

pub(super) type Attempt<T> = std::result::Result<T, Fault>;

/// What a request gave, and what its failed attempts cost.
pub(super) struct Done<T> {
    pub(super) value: T,
    pub(super) retries: u64,
    pub(super) discarded: u64,
}

pub(super) struct Client {
    settings: Settings,
    builder: AmazonS3Builder,
    /// The region in use, which the server may correct, and the client for it.
    current: RwLock<(String, AmazonS3)>,
    keys_source: Option<String>,
    secrets: Vec<String>,
    runtime: &'static Runtime,
    stop: Stop,
    has_answered: AtomicBool,
    /// Set once retries have run out, so that the other requests need not wait as long.
    given_up: Mutex<Option<Error>>,
    /// When removing was last given up too.
    removal_given_up: Mutex<Option<(Instant, Error)>>,
}

impl Client {
    pub(super) fn new(bucket: String, profile: &Profile, access: Access, stop: &Stop) -> Result<Self> {
        let settings = Settings::new(bucket, profile)?;
        let credentials = Credentials::find(profile, access)?;
        let runtime =
            RUNTIME.as_ref().map_err(|error| Error::invalid(format!("cannot start threads for S3: {error}")))?;
        let fixed = |keys| Arc::new(StaticCredentialProvider::new(keys)) as AwsCredentialProvider;
        let (keys_source, secrets, provider) = match credentials {
            // With no provider at all, the builder would choose the instance metadata service.
            Credentials::Anonymous => (
                None,
                Vec::new(),
                fixed(AwsCredential { key_id: String::new(), secret_key: String::new(), token: None }),
            ),
            Credentials::Keys { keys, source } => {
                let secrets = [&keys.key_id, &keys.secret_key].into_iter().chain(&keys.token).cloned().collect();
                (Some(source), secrets, fixed(keys))
            }
            Credentials::Instance(builder) => {
                let transport = Transport::new(&Route::new(profile, true, false))?;
                let builder = once(*builder, &settings).with_region(&settings.region).with_http_connector(transport);
                (Some("this machine's role".into()), Vec::new(), build(builder)?.credentials().clone())
            }
        };
        let builder = once(AmazonS3Builder::new(), &settings)
            .with_credentials(provider)
            .with_skip_signature(keys_source.is_none())
            .with_http_connector(Transport::new(&settings.route)?);
        let client = Self {
            current: RwLock::new(in_region(&builder, &settings, &settings.region)?),
            settings,
            builder,
            keys_source,
            secrets,
            runtime,
            stop: stop.clone(),
            has_answered: false.into(),
            given_up: None.into(),
            removal_given_up: None.into(),
        };
        client.check_keys()?;
        Ok(client)
    }

    /// Fetches a role's keys now, so that a failure is not blamed on the S3 server.
    fn check_keys(&self) -> Result<()> {
        let provider = self.current.read().1.credentials().clone();
        let fetch = async move { Ok(provider.get_credential().await.map(drop)?) };
        self.wait(fetch, &Arc::default(), SHORT_PATIENCE, || self.stop.check())?.0.map_err(|_| {
            Error::new(ErrorKind::Store, "no keys for S3: this machine has no role, or its metadata service gave none")
                .with_fix("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
        })
    }

    pub(super) fn location(&self, path: &Path) -> String {
        format!("s3://{}/{path}", self.settings.bucket).trim_end_matches('/').to_owned()
    }

    /// Makes attempts until one succeeds, or until more are pointless.
    pub(super) fn request<T, F>(&self, action: Action, path: &Path, attempt: impl Fn(AmazonS3) -> F) -> Result<Done<T>>
    where
        T: Send + 'static,
        F: Future<Output = Attempt<T>> + Send + 'static,
    {
        let doubtful = !self.has_answered.load(Relaxed) || self.given_up.lock().is_some();
        let mut patience = if doubtful { SHORT_PATIENCE } else { PATIENCE };
        let (mut retries, mut discarded, mut moved) = (0, 0, false);
        loop {
            self.may_go_on(action)?;
            let (region, store) = self.current.read().clone();
            let progress = Arc::default();
            // A write that is cut off may still arrive, and after its folder has been removed.
            let check = || if action == Action::Write { Ok(()) } else { self.may_go_on(action) };
            let (outcome, silence) = self.wait(attempt(store), &progress, patience.min(STALL), check)?;
            let fault = match outcome {
                Ok(value) => {
                    self.has_answered.store(true, Relaxed);
                    return Ok(Done { value, retries, discarded });
                }
                Err(fault) => fault,
            };
            retries += 1;
            discarded += progress.received.load(Relaxed);
            if let Fault::Refused(refusal) = &fault
                && let Some(right) = refusal.region.as_ref().filter(|right| **right != region && !moved)
                && matches!(refusal.status.as_u16(), 300..=400)
            {
                *self.current.write() = in_region(&self.builder, &self.settings, right)?;
                moved = true;
                continue;
            }
            if !fault.may_pass() {
                return Err(self.error(action, path, &fault));
            }
            let pause = pause(retries);
            patience = patience.saturating_sub(silence + pause);
            let hopeless = match fault {
                Fault::Unreachable(_) => doubtful || self.stop.check().is_err(),
                Fault::Unexpected(_) => true,
                _ => false,
            };
            if patience < TICK || retries >= self.settings.attempts || (hopeless && retries >= FEW_ATTEMPTS) {
                return Err(self.give_up(action, self.error(action, path, &fault)));
            }
            let end = Instant::now() + pause;
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                self.may_go_on(action)?;
                std::thread::sleep(left.min(TICK));
            }
        }
    }

    /// Runs one attempt. Also gives the time at its end in which nothing moved, which is counted in
    /// ticks, so that a suspended process does not blame the server.
    fn wait<T: Send + 'static>(
        &self,
        attempt: impl Future<Output = Attempt<T>> + Send + 'static,
        progress: &Arc<Progress>,
        stall: Duration,
        check: impl Fn() -> Result<()>,
    ) -> Result<(Attempt<T>, Duration)> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let task = self.runtime.spawn(PROGRESS.scope(progress.clone(), async move {
            let _ = sender.send(attempt.await);
        }));
        let (mut steps, mut silence) = (0, Duration::ZERO);
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(outcome) => return Ok((outcome, silence)),
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok((Err(Fault::Unexpected("it could not be understood".into())), silence));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            let before = std::mem::replace(&mut steps, progress.steps.load(Relaxed));
            silence = if steps == before { silence + TICK } else { Duration::ZERO };
            let checked = check();
            if checked.is_err() || silence >= stall {
                task.abort();
                return checked.map(|()| (Err(Fault::Stalled), silence));
            }
        }
    }

    /// Removing goes on after a stop, and gets a chance of its own on a server that was given up.
    fn may_go_on(&self, action: Action) -> Result<()> {
        let failure = if action == Action::Remove {
            self.removal_given_up.lock().clone().filter(|(when, _)| when.elapsed() < PATIENCE).map(|(_, error)| error)
        } else {
            self.stop.check()?;
            self.given_up.lock().clone()
        };
        failure.map_or(Ok(()), Err)
    }

    fn give_up(&self, action: Action, error: Error) -> Error {
        self.given_up.lock().get_or_insert_with(|| error.clone());
        if action == Action::Remove {
            *self.removal_given_up.lock() = Some((Instant::now(), error.clone()));
        }
        error
    }

    pub(super) fn error(&self, action: Action, path: &Path, fault: &Fault) -> Error {
        let (mut cause, fix) = fault.explain(&Context {
            action,
            server: &self.settings.server(&self.current.read().0),
            bucket: &self.settings.bucket,
            keys: self.keys_source.as_deref(),
            has_answered: self.has_answered.load(Relaxed),
        });
        // A second line of defence. Hiding a very short key would garble the message, and so give it away.
        for secret in self.secrets.iter().filter(|secret| secret.len() >= 8) {
            cause = cause.replace(secret, "[hidden]");
        }
        let error =
            Error::new(ErrorKind::Store, format!("cannot {action} {}: {cause}", self.location(path))).with_fix(fix);
        if fault.is_denial() { error.denied() } else { error }
    }
}

/// Turns off `object_store`'s own retries, which could not be counted.
fn once(builder: AmazonS3Builder, settings: &Settings) -> AmazonS3Builder {
    builder.with_bucket_name(&settings.bucket).with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
}

fn in_region(builder: &AmazonS3Builder, settings: &Settings, region: &str) -> Result<(String, AmazonS3)> {
    // In this style the builder takes the URL as the bucket's, and adds nothing to it.
    let builder = builder.clone().with_virtual_hosted_style_request(true).with_endpoint(settings.bucket_url(region));
    Ok((region.to_owned(), build(builder.with_region(region))?))
}

fn build(builder: AmazonS3Builder) -> Result<AmazonS3> {
    builder.build().map_err(|error| Error::invalid(format!("cannot set up S3: {error}")))
}

/// The pause after this many failures. It is partly random, so that requests that failed together spread out.
fn pause(failures: u64) -> Duration {
    let longest = (FIRST_PAUSE * (1 << (failures - 1).min(16))).min(LONGEST_PAUSE);
    longest.mul_f64(0.5 + (RandomState::new().hash_one(()) % 1000) as f64 / 2000.0)
}
