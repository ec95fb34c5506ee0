//! A command in a process group that cannot outlive the agent.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus, Stdio};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::fcntl_setpipe_size;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::config;

/// Leads the group, and waits on a pipe that only the agent holds. The kernel closes that however
/// the agent ends, and the keeper then ends the group.
const KEEPER: &str = "trap '' HUP INT TERM; echo; read _; kill -s TERM 0; sleep 2; kill -s KILL 0";

const PIPE_BYTES: usize = 256 << 10;

/// A running command. Dropping it kills whatever is left of its group.
pub(super) struct Process {
    keeper: Child,
    command: Child,
}

/// The pipes from a command, which never block.
pub(super) struct Output {
    pub stdout: PipeReader,
    pub stderr: Option<PipeReader>,
}

impl Process {
    pub fn spawn(
        program: &str,
        arguments: &[String],
        keeps_stderr: bool,
    ) -> io::Result<(Self, Output)> {
        let mut keeper = config::command("/bin/sh")
            .args(["-c", KEEPER, "penstock-exec-keeper"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|error| {
                io::Error::other(format!("/bin/sh is needed to supervise it: {error}"))
            })?;
        // Until it has spoken, a signal to the group would end it too.
        let is_armed = (keeper.stdout.take())
            .map_or(Ok(()), |mut pipe| io::Read::read_exact(&mut pipe, &mut [0]));
        // A source's command has an input that stays open and silent, as under Flume.
        let command = is_armed.and_then(|()| {
            config::command(program)
                .args(arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(if keeps_stderr {
                    Stdio::piped()
                } else {
                    Stdio::null()
                })
                .process_group(keeper.id() as i32)
                .spawn()
        });
        let command = command.inspect_err(|_| drop((keeper.kill(), keeper.wait())))?;
        let mut process = Self { keeper, command };
        let unblock = |pipe: OwnedFd| {
            fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
            io::Result::Ok(PipeReader::from(pipe))
        };
        let (stdout, stderr) = (process.command.stdout.take(), process.command.stderr.take());
        // Only for speed: with the usual 64 KiB, a busy command and the source keep waking each other.
        if let Some(pipe) = &stdout {
            let _ = fcntl_setpipe_size(pipe, PIPE_BYTES);
        }
        let output = Output {
            stdout: unblock(stdout.ok_or(io::ErrorKind::BrokenPipe)?.into())?,
            stderr: stderr.map(|pipe| unblock(pipe.into())).transpose()?,
        };
        Ok((process, output))
    }

    /// The pipe to the command, which never blocks.
    pub fn input(&mut self) -> io::Result<PipeWriter> {
        let pipe = OwnedFd::from(self.command.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?);
        fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        let _ = fcntl_setpipe_size(&pipe, PIPE_BYTES);
        Ok(pipe.into())
    }

    /// The keeper is reaped only on drop, so until then the group's id cannot be another's.
    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.keeper), signal);
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.command.try_wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.keeper.wait();
        // It may have left the group, or be another user's by now, as with sudo.
        if self.command.kill().is_ok() {
            let _ = self.command.wait();
        }
    }
}
