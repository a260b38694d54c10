//! Replays standard input. When we run a user's program several times, each run gets the input that
//! the first run had.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How often the copying thread checks whether the program has ended.
const POLL: Duration = Duration::from_millis(5);
/// The bytes that are copied at a time. A pipe that is ready takes this much without blocking.
const BLOCK_BYTES: usize = 4096;

/// The input that the first run read, kept for later runs.
pub enum StandardInput {
    /// A terminal or a device, which cannot be read twice.
    Nothing,
    /// A file, from this position on.
    File(File, u64),
}

/// Standard input while the first run is going on.
pub enum FirstInput {
    /// A file or a terminal, which the program reads directly.
    Shared(StandardInput),
    /// A pipe, which a thread passes on and copies into a file.
    Copied {
        /// Tells the thread that the program has ended.
        has_ended: Arc<AtomicBool>,
        /// The thread, which returns the copy.
        thread: JoinHandle<io::Result<File>>,
    },
}

impl FirstInput {
    /// Starts capturing our standard input. The second value is the standard input to give to the
    /// first run.
    pub fn begin() -> io::Result<(Self, Stdio)> {
        let mut ours = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = ours.metadata()?.file_type();
        if kind.is_file() {
            let position = ours.stream_position()?;
            return Ok((
                Self::Shared(StandardInput::File(ours, position)),
                Stdio::inherit(),
            ));
        }
        if ours.is_terminal() || kind.is_char_device() {
            return Ok((Self::Shared(StandardInput::Nothing), Stdio::inherit()));
        }
        let (theirs, pipe) = io::pipe()?;
        let has_ended = Arc::new(AtomicBool::new(false));
        let copier = Copier {
            ours,
            pipe,
            copy: tempfile::tempfile()?,
            has_ended: has_ended.clone(),
        };
        let thread = std::thread::spawn(|| copier.run());
        Ok((Self::Copied { has_ended, thread }, theirs.into()))
    }

    /// Stops capturing, once the first run has ended, and returns the input for later runs.
    pub fn end(self) -> io::Result<StandardInput> {
        match self {
            Self::Shared(input) => Ok(input),
            Self::Copied { has_ended, thread } => {
                has_ended.store(true, Ordering::Relaxed);
                let copy = thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                Ok(StandardInput::File(copy, 0))
            }
        }
    }
}

impl StandardInput {
    /// Returns the standard input for a later run, rewound to where the first run began.
    pub fn again(&self) -> io::Result<Stdio> {
        let Self::File(file, position) = self else {
            return Ok(Stdio::null());
        };
        let mut file = file.try_clone()?;
        file.seek(SeekFrom::Start(*position))?;
        Ok(file.into())
    }
}

/// Passes our standard input on to the program, and keeps a copy.
struct Copier {
    /// Our own standard input.
    ours: File,
    /// The pipe to the program's standard input.
    pipe: PipeWriter,
    /// The temporary file that receives the copy.
    copy: File,
    /// Set once the program has ended.
    has_ended: Arc<AtomicBool>,
}

impl Copier {
    /// Copies until the input or the program ends, and returns the copy.
    fn run(mut self) -> io::Result<File> {
        let offered = self.offer_first_block()?;
        let Some(offered) = offered else {
            return Ok(self.copy);
        };
        // The program has these bytes already, so they only go to the copy.
        io::copy(&mut (&self.ours).take(offered), &mut self.copy)?;
        let mut block = [0; BLOCK_BYTES];
        while self.wait_for(self.ours.as_fd(), PollFlags::IN) {
            let length = self.ours.read(&mut block)?;
            self.copy.write_all(&block[..length])?;
            if length == 0 {
                break;
            }
            let has_room = self.wait_for(self.pipe.as_fd(), PollFlags::OUT);
            if !has_room {
                break;
            }
            let sent = self.pipe.write_all(&block[..length]);
            // A program may close its input before the end.
            if sent.is_err() {
                break;
            }
        }
        Ok(self.copy)
    }

    /// Offers the program the first bytes of our input without consuming them, and waits until it
    /// reads some. Returns how many were offered, which is 0 if the system cannot do this.
    ///
    /// Returns `None` if the program ends without reading. Our input is then untouched, which
    /// matters if it is meant for a shell loop around us.
    fn offer_first_block(&self) -> io::Result<Option<u64>> {
        if !self.wait_for(self.ours.as_fd(), PollFlags::IN) {
            return Ok(None);
        }
        let offered = self.duplicate_block();
        loop {
            let has_ended = self.has_ended.load(Ordering::Relaxed);
            // The program has read something once the pipe holds fewer bytes than were offered.
            if offered == 0 || rustix::io::ioctl_fionread(&self.pipe)? < offered {
                return Ok(Some(offered));
            }
            if has_ended {
                return Ok(None);
            }
            std::thread::sleep(POLL);
        }
    }

    /// Sends the program a block of our input without consuming it, and returns its length. Only
    /// Linux can do this, and only from a pipe. Otherwise the length is 0.
    fn duplicate_block(&self) -> u64 {
        #[cfg(target_os = "linux")]
        if let Ok(length) = rustix::pipe::tee(
            &self.ours,
            &self.pipe,
            BLOCK_BYTES,
            rustix::pipe::SpliceFlags::empty(),
        ) {
            return length as u64;
        }
        0
    }

    /// Waits until a descriptor is ready. It returns false if the program ends first.
    fn wait_for(&self, descriptor: BorrowedFd, readiness: PollFlags) -> bool {
        let timeout = Timespec {
            tv_sec: 0,
            tv_nsec: POLL.subsec_nanos().into(),
        };
        while !self.has_ended.load(Ordering::Relaxed) {
            if poll(&mut [PollFd::new(&descriptor, readiness)], Some(&timeout))
                .is_ok_and(|ready| ready > 0)
            {
                return true;
            }
        }
        false
    }
}
