//! Supervises a child process that exchanges lines, for every target and agent that starts one.
//!
//! One thread polls all three pipes, so a child that floods stderr or stops reading cannot block
//! the timeout.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::{FutureExt, select_all};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use tokio::net::unix::pipe;

use super::{Fault, MAX_REPLY};
use crate::base::text::os_cause;
use crate::base::{Cancel, HEARTBEAT, ProcessGroup, Result, Section};

/// How much of stderr is kept to explain a crash.
const STDERR_KEPT: usize = 16 << 10;
/// How long a child has to leave by itself once its input is closed.
pub const GRACE: Duration = Duration::from_millis(500);

/// How to start a program. There is no shell.
#[derive(Debug, Clone)]
pub struct ProgramSpec {
    program: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    folder: PathBuf,
    pub(super) cancel: Cancel,
}

impl ProgramSpec {
    /// From the `command` and `env` of a table of settings, to run in the folder of its file.
    pub fn new(
        command: Vec<String>,
        env: BTreeMap<String, String>,
        section: &Section,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut words = command.into_iter();
        let program = words.next().ok_or_else(|| {
            let error =
                diagnostic!("`command` is empty").help("list the program, then its arguments");
            section.locate_key("command", error)
        })?;
        let (folder, cancel) = (section.source.folder().to_owned(), cancel.clone());
        Ok(Self { program, args: words.collect(), env, folder, cancel })
    }

    /// With `edit` applied to each argument and each variable's value.
    pub fn edited(&self, edit: impl Fn(&str) -> String) -> Self {
        let mut edited = self.clone();
        edited.args.iter_mut().chain(edited.env.values_mut()).for_each(|text| *text = edit(text));
        edited
    }

    /// To run in another folder, which may be relative to its own.
    pub fn within(self, folder: &str) -> Self {
        Self {
            folder: if folder.is_empty() { self.folder } else { self.folder.join(folder) },
            ..self
        }
    }

    /// Its arguments and the values of its variables.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.args.iter().chain(self.env.values()).map(String::as_str)
    }

    /// With each of these variables that it does not set itself.
    pub fn with_defaults(
        mut self,
        defaults: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Self {
        for (name, value) in defaults {
            self.env.entry(name.into()).or_insert(value);
        }
        self
    }

    /// With piped streams, in a process group of its own.
    pub(super) fn command(&self) -> Command {
        let program = if self.program.contains('/') {
            std::path::absolute(self.folder.join(&self.program)).unwrap_or_default()
        } else {
            PathBuf::from(&self.program)
        };
        let mut command = Command::new(program);
        command.env_remove(super::HOLDOUT_KEY);
        command.args(&self.args).envs(&self.env).current_dir(&self.folder).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(super) fn cannot_start(&self, error: &std::io::Error) -> Fault {
        Fault::crash(format!("cannot start `{}`: {}", self.program, os_cause(error)))
    }
}

#[derive(Debug)]
pub struct Process {
    child: Child,
    group: Option<ProcessGroup>,
    unsent: Vec<u8>,
    stdout: Vec<u8>,
    /// How much of `stdout` is known to hold no newline.
    scanned: usize,
    stderr: Vec<u8>,
    /// The start of the line that `stderr` begins with has been dropped.
    is_mid_line: bool,
}

impl Process {
    pub fn start(spec: &ProgramSpec) -> Result<Self, Fault> {
        let child = spec.command().spawn().map_err(|error| spec.cannot_start(&error))?;
        let group = Some(spec.cancel.adopt(Pid::from_child(&child)));
        let (unsent, stdout, stderr) = Default::default();
        let process = Self { child, group, unsent, stdout, scanned: 0, stderr, is_mid_line: false };
        for (pipe, _) in process.pipes(true) {
            rustix::io::ioctl_fionbio(pipe, true)
                .map_err(|error| spec.cannot_start(&error.into()))?;
        }
        Ok(process)
    }

    /// What the pipe has no room for yet is written while waiting for the next line.
    pub fn send(&mut self, line: &[u8]) {
        self.unsent.extend_from_slice(line);
        self.unsent.push(b'\n');
        self.flush();
    }

    /// The next line of stdout, or `None` once the deadline has passed.
    pub fn receive(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>, Fault> {
        loop {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(None);
            };
            if let Some(line) = self.take_line()? {
                return Ok(Some(line));
            }
            if !self.exchange(left.min(HEARTBEAT)) && self.has_exited() {
                // Whatever it wrote before it left is in the pipe by now.
                if !self.exchange(Duration::ZERO) {
                    return Err(self.ended());
                }
            }
        }
    }

    /// The next line of stdout, if it can be had without waiting.
    pub fn try_receive(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        loop {
            match self.take_line()? {
                None if self.exchange(Duration::ZERO) || self.child.stdout.is_none() => {}
                line => return Ok(line),
            }
        }
    }

    /// For asynchronous callers: ends when [`Self::try_receive`] has something to do.
    pub fn ready(&self) -> std::io::Result<impl Future<Output = ()> + use<>> {
        let watch = |(fd, flags): (BorrowedFd<'_>, PollFlags)| {
            let fd = fd.try_clone_to_owned()?;
            Ok(if flags == PollFlags::IN {
                let pipe = pipe::Receiver::from_owned_fd_unchecked(fd)?;
                async move { drop(pipe.readable().await) }.boxed()
            } else {
                let pipe = pipe::Sender::from_owned_fd_unchecked(fd)?;
                async move { drop(pipe.writable().await) }.boxed()
            })
        };
        let pipes = self.pipes(!self.unsent.is_empty()).into_iter().map(watch);
        let pipes: Vec<_> = pipes.collect::<std::io::Result<_>>()?;
        Ok(async { drop(select_all(pipes).await) })
    }

    fn take_line(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        if let Some(at) = memchr::memchr(b'\n', &self.stdout[self.scanned..]) {
            let end = std::mem::take(&mut self.scanned) + at;
            return Ok(Some(self.stdout.drain(..=end).collect()));
        }
        self.scanned = self.stdout.len();
        if self.scanned > MAX_REPLY {
            return Err(Fault::bad_reply(format!("a line is longer than {} MiB", MAX_REPLY >> 20)));
        }
        if self.child.stdout.is_none() { Err(self.ended()) } else { Ok(None) }
    }

    /// Forgets stderr so far, so that one case's text is never quoted in another's error.
    pub fn forget_stderr(&mut self) {
        self.stderr.clear();
    }

    /// Ends the child and all that it started, at once.
    pub fn kill(&mut self) {
        self.group = None;
    }

    fn pipes(&self, writing: bool) -> Vec<(BorrowedFd<'_>, PollFlags)> {
        let stdin = self.child.stdin.as_ref().filter(|_| writing);
        let stdin = stdin.map(|pipe| (pipe.as_fd(), PollFlags::OUT));
        let stdout = self.child.stdout.as_ref().map(|pipe| (pipe.as_fd(), PollFlags::IN));
        let stderr = self.child.stderr.as_ref().map(|pipe| (pipe.as_fd(), PollFlags::IN));
        [stdin, stdout, stderr].into_iter().flatten().collect()
    }

    fn flush(&mut self) {
        if let Some(stdin) = self.child.stdin.as_mut().filter(|_| !self.unsent.is_empty()) {
            match stdin.write(&self.unsent) {
                Ok(written) => drop(self.unsent.drain(..written)),
                Err(error) if is_transient(&error) => {}
                Err(_) => self.child.stdin = None,
            }
        }
    }

    /// Moves what bytes it can, waiting up to `wait` for some. Says whether stdout had any.
    fn exchange(&mut self, wait: Duration) -> bool {
        self.flush();
        let pipes = self.pipes(!self.unsent.is_empty());
        let mut waiting: Vec<_> =
            pipes.iter().map(|(pipe, flags)| PollFd::new(pipe, *flags)).collect();
        // A poll that fails was interrupted; the reads below cannot block, and the caller loops.
        let _ = poll(&mut waiting, Timespec::try_from(wait).ok().as_ref());

        let had_output = drain(&mut self.child.stdout, &mut self.stdout);
        drain(&mut self.child.stderr, &mut self.stderr);
        let excess = self.stderr.len().checked_sub(STDERR_KEPT);
        if let Some(excess) = excess.or(self.is_mid_line.then_some(0)) {
            // Whole lines only: half of a secret would no longer be recognised as one.
            let end = memchr::memchr(b'\n', &self.stderr[excess..]);
            self.stderr.drain(..end.map_or(self.stderr.len(), |end| excess + end + 1));
            self.is_mid_line = end.is_none();
        }
        had_output
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn await_exit(&mut self) {
        let deadline = Instant::now() + GRACE;
        while !self.has_exited() && Instant::now() < deadline {
            self.exchange(Duration::from_millis(1));
            self.stdout.clear();
        }
    }

    fn ended(&mut self) -> Fault {
        self.await_exit();
        self.exchange(Duration::ZERO);
        let how = match self.child.try_wait() {
            Ok(Some(status)) => format!("the program ended ({status})"),
            _ => "the program closed its output".to_owned(),
        };
        let stderr = String::from_utf8_lossy(&self.stderr);
        match stderr.lines().rfind(|line| !line.trim().is_empty()) {
            Some(last) => Fault::crash(format!("{how}: {}", last.trim())),
            None => Fault::crash(how),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.stdin = None;
        if self.group.is_some() {
            self.await_exit();
            self.group = None;
        }
        // The child may have left its group. Either call fails only if it has already gone.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn is_transient(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Appends what the pipe holds, up to a limit, and closes it at its end. Says whether it held any.
fn drain(pipe: &mut Option<impl Read>, buffer: &mut Vec<u8>) -> bool {
    const AT_ONCE: u64 = 128 << 10;
    let before = buffer.len();
    match pipe.as_mut().map(|pipe| pipe.take(AT_ONCE).read_to_end(buffer)) {
        Some(Ok(read)) if read as u64 == AT_ONCE => {}
        Some(Err(error)) if is_transient(&error) => {}
        _ => *pipe = None,
    }
    buffer.len() > before
}
