//! The owner of a private server, which is the program that ran `toolsift serve --private`.

use std::io;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub struct Owner {
    /// The access token that only the owner is told.
    pub token: String,
    pub(super) has_left: CancellationToken,
}

impl Owner {
    /// Takes the program that holds the other end of stdin for the owner. The system closes that pipe however the
    /// owner ends.
    pub fn of_stdin() -> Self {
        let has_left = CancellationToken::new();
        let on_close = has_left.clone().drop_guard();
        // The runtime's own stdin would keep the process from exiting while a read is pending.
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            drop(on_close);
        });
        Self { token: Uuid::new_v4().simple().to_string(), has_left }
    }
}
