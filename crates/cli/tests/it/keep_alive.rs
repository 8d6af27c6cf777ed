//! Connections through a proxy that cuts idle ones, or silently stops passing anything on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kurrentdb::{Client, PersistentSubscriptionEvent};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rust_client::{block_on, connect};
use crate::server::Server;

const IDLE_LIMIT: Duration = Duration::from_secs(4);

/// Passes on one connection. Returns its address, and the switch that makes it discard all traffic.
async fn proxy(server: &Server) -> (String, Arc<AtomicBool>) {
    let (listener, discards) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<AtomicBool>::default());
    let (address, switch) = (listener.local_addr().unwrap().to_string(), discards.clone());
    let mut far = TcpStream::connect(&server.address).await.unwrap();
    tokio::spawn(async move {
        let (mut near, mut up, mut down) = (listener.accept().await.unwrap().0, [0; 4096], [0; 4096]);
        while !discards.load(Relaxed) {
            let (read, bytes, to) = tokio::select! {
                read = near.read(&mut up) => (read, &up, &mut far),
                read = far.read(&mut down) => (read, &down, &mut near),
                () = tokio::time::sleep(IDLE_LIMIT), if !discards.load(Relaxed) => return,
            };
            match read {
                Ok(count @ 1..) if !discards.load(Relaxed) => to.write_all(&bytes[..count]).await.unwrap(),
                _ => break,
            }
        }
        // Neither end is told, not even when the other hangs up.
        std::future::pending::<()>().await;
    });
    (address, switch)
}

#[test]
fn keepalives_hold_an_idle_connection_open_and_a_dead_one_gives_its_events_back() {
    let server = Server::start_with(&[("ANNALS_KEEP_ALIVE", "1")]);
    server.run(&["group", "create", "a", "g", "--timeout", "1h"]);
    block_on(async {
        let (address, discards) = proxy(&server).await;
        // The client's own pings are too rare for the proxy, so it is the server's that keep the connection.
        let client = Client::new(
            format!("kurrentdb://{address}?tls=false&keepAliveInterval=6000&keepAliveTimeout=1000")
                .parse()
                .unwrap(),
        )
        .unwrap();
        let mut remote =
            client.subscribe_to_persistent_subscription("a", "g", &Default::default()).await.unwrap();
        tokio::time::sleep(IDLE_LIMIT + Duration::from_secs(1)).await;
        server.append("a", &["Unanswered"]);
        assert_eq!(remote.next().await.unwrap().event.unwrap().event_type, "Unanswered");

        discards.store(true, Relaxed);
        let mut local = connect(&server)
            .subscribe_to_persistent_subscription("a", "g", &Default::default())
            .await
            .unwrap();
        let retries = loop {
            if let PersistentSubscriptionEvent::EventAppeared { retry_count, .. } =
                local.next_subscription_event().await.unwrap()
            {
                break retry_count;
            }
        };
        assert_eq!(retries, 1);
        assert!(remote.next().await.is_err());
    });
}
