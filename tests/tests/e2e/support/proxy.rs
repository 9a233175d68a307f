//! A loopback proxy whose link can be broken.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

const SERVER_ERROR: &[u8] = b"HTTP/1.1 500 Internal Server Error\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

#[derive(Clone, Copy)]
pub enum Link {
    Working,
    /// Drops every connection.
    Cut,
    /// Keeps every connection open, and passes nothing on.
    Silent,
    /// Answers every HTTP request with status 500.
    Failing,
}

pub struct Proxy {
    pub url: String,
    link: watch::Sender<Link>,
    accepted: Arc<AtomicUsize>,
}

impl Proxy {
    /// Forwards to a loopback port until the test ends.
    pub async fn to(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (link, _) = watch::channel(Link::Working);
        let proxy = Self { url: format!("http://{}", listener.local_addr()?), link, accepted: Arc::default() };
        let (link, accepted) = (proxy.link.clone(), proxy.accepted.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                accepted.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(serve(client, port, link.subscribe()));
            }
        });
        Ok(proxy)
    }

    /// Drops the present connections, after the silence if it is one, and gives the number accepted since the previous change.
    pub fn set(&self, link: Link) -> usize {
        self.link.send_replace(link);
        self.accepted.swap(0, Ordering::Relaxed)
    }
}

async fn serve(mut client: TcpStream, port: u16, mut link: watch::Receiver<Link>) -> Result<()> {
    let state = *link.borrow_and_update();
    match state {
        Link::Working => {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::select! {
                _ = copy_bidirectional(&mut client, &mut server) => {}
                _ = link.changed() => {}
            }
            _ = link.wait_for(|link| !matches!(link, Link::Silent)).await;
        }
        Link::Silent => _ = link.changed().await,
        Link::Cut => {}
        Link::Failing => {
            client.read_u8().await?;
            client.write_all(SERVER_ERROR).await?;
            // Closing with unread input would reset the connection before the reply is read.
            copy(&mut client, &mut sink()).await?;
        }
    }
    Ok(())
}
