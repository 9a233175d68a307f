//! A slow link between loopback addresses.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Where a port of 127.0.0.1 is reached with a delay.
pub(crate) const DISTANT: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// Where to reach `port` of 127.0.0.1 with `delay` in each direction, until this process ends.
pub fn address(port: u16, delay: Duration) -> SocketAddrV4 {
    if delay.is_zero() {
        return SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
    }
    // A node checks at boot that its port is free on every address, so the far end has to be there first.
    let listen =
        move || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).and_then(|_| TcpListener::bind((DISTANT, port)));
    let link = move |near: TcpStream| {
        let far = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        carry(near.try_clone()?, far.try_clone()?, delay)?;
        carry(far, near, delay)
    };
    // A refused connection is the caller's to see: dropping it closes it.
    thread::spawn(move || {
        loop {
            match listen() {
                Ok(listener) => listener.incoming().flatten().for_each(|near| drop(link(near))),
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
    });
    SocketAddrV4::new(DISTANT, port)
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, in_flight) = mpsc::sync_channel(256);
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        let carried = in_flight.iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        carried.and(to.shutdown(Shutdown::Both))
    });
    Ok(())
}
