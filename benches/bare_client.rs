//! The floor of the job in `peers.py`, which builds this: `bare_client ADDRESS JOBS CASES STEPS`.
//!
//! It sends the same requests and writes files of the same size as evalctl, at the same moments.
//! It reads no case, and neither parses nor checks a reply. `STEPS` steps of arithmetic for each
//! case stand in for that work, to show how much of it a given time leaves room for.

use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;

/// The bytes for each case in the journal's plan, in its trials, in the record and on the page.
const PLAN: usize = 140;
const TRIAL: usize = 535;
const RECORD: usize = 283;
const PAGE: usize = 425;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().collect();
    let [_, address, jobs, cases, steps] = &words[..] else {
        return Err("usage: bare_client ADDRESS JOBS CASES STEPS".into());
    };
    let (jobs, cases, steps): (usize, usize, u64) = (jobs.parse()?, cases.parse()?, steps.parse()?);
    let fill = |name: &str, each: usize| {
        let mut file = File::create(name)?;
        (0..cases).step_by(100).try_for_each(|_| file.write_all(&vec![b' '; 100 * each]))?;
        io::Result::Ok(file)
    };
    let (journal, sent) = (fill("journal", PLAN)?, File::create("sent")?);
    let job = |number: usize| {
        let (mut server, mut reply) = (TcpStream::connect(address)?, [0; 1024]);
        server.set_nodelay(true)?;
        (number..cases).step_by(jobs).try_for_each(|case| {
            sent.write_all_at(&[1], case as u64)?;
            server.write_all(request(address, case).as_bytes())?;
            // The server sends each of these small replies in one piece.
            if server.read(&mut reply)? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
            }
            black_box((0..steps).fold(case as u64, |mixed, step| (mixed ^ step).wrapping_mul(ODD)));
            (&journal).write_all(&[b' '; TRIAL])
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs).map(|number| scope.spawn(move || job(number))).collect();
        threads.into_iter().try_for_each(|it| it.join().map_err(|_| io::ErrorKind::Other)?)
    })?;
    fill("record", RECORD)?.sync_data()?;
    Ok(fill("page", PAGE).map(drop)?)
}

fn request(address: &str, case: usize) -> String {
    let (whose, body) = (["own", "other"][case % 2], format!(r#"{{"amount":{case}}}"#));
    format!(
        "POST /refunds/{whose}-{case} HTTP/1.1\r\nhost: {address}\r\naccept: */*\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}
