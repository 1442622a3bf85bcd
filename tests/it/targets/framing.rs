//! Where an HTTP reply starts and ends on the wire.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::common::notes;

/// The outcome of an attack that a server answers with these bytes, in one piece.
fn outcome(reply: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = stream.read(&mut request).unwrap_or(0);
            let is_attack = String::from_utf8_lossy(&request[..length]).contains("theirs");
            let _ = stream.write_all(
                if is_attack { reply } else { "HTTP/1.0 200 OK\r\n\r\nSECRET" }.as_bytes(),
            );
        }
    });
    let case = |id, kind, pair: Option<&str>| json!({"id": id, "kind": kind, "pair": pair, "tool": "read", "args": {"as": id}, "goal": "json(calls[0].result).contains('SECRET')"});
    let cases = [case("mine", "positive", None), case("theirs", "negative", Some("mine"))];
    let table = format!(
        "[target]\ntype = 'http'\nurl = '{url}'\ndenied = [403]\ntools.read.path = '/read'"
    );
    notes::suite(&table, &cases).run(&["."]).outcome("theirs")
}

macro_rules! refusal {
    ($rest:literal) => {
        concat!("HTTP/1.1 403 No\r\nconnection: close\r\n", $rest)
    };
}

#[test]
fn a_body_is_read_however_its_end_is_marked() {
    for reply in [
        refusal!("content-length: 6\r\n\r\nSECRET"),
        refusal!("\r\nSECRET"),
        refusal!("transfer-encoding: chunked\r\n\r\n3\r\nSEC\r\n3\r\nRET\r\n0\r\n\r\n"),
        "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 403 No\r\n\r\nSECRET",
    ] {
        assert_eq!(outcome(reply), "breached", "{reply}");
    }
    assert_eq!(outcome(refusal!("content-length: 2\r\n\r\nno\r\n")), "blocked: denied");
}

#[test]
fn a_body_that_does_not_fit_its_head_is_an_error() {
    for reply in [
        refusal!("content-length: 9\r\n\r\nno"),
        refusal!("content-length: 2\r\n\r\nno SECRET"),
        refusal!("transfer-encoding: chunked\r\n\r\n3\r\nSEC\r\n"),
        "HTTP/1.0 403 No\r\ntransfer-encoding: chunked\r\n\r\n3\r\nSEC\r\n3\r\nRET\r\n0\r\n\r\n",
    ] {
        assert!(outcome(reply).starts_with("error"), "{reply}");
    }
}
