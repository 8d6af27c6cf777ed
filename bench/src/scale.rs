//! Annals at ten times the usual size, beside itself at the usual size.
//!
//! Appends go to new streams, as in the other rows, and then to old streams picked at random, which is the worst
//! case: the larger store has few of them cached.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Args;
use crate::contenders::{Check, Contender, Grpc, Http, Stream};
use crate::data::Log;
use crate::report::Goal::{AtLeast, AtMost};
use crate::report::Row;
use crate::servers::{self, Server};
use crate::work::{self, Appends};

const USUAL: &str = "Usual size";
const LARGE: &str = "Ten times the size";
const STREAM_EVENTS: u64 = 10;
const WRITERS: usize = 64;
/// Runs are this many times longer than others, so that each takes in flushes and merges of the index.
const LONGER: u32 = 3;

struct Instance {
    name: &'static str,
    folder: PathBuf,
    server: Server,
    streams: Rc<Streams>,
}

#[derive(Default)]
struct Streams {
    /// Each stream's length, as acknowledged.
    lengths: RefCell<Vec<u64>>,
    /// The streams of appends that got no answer.
    unanswered: RefCell<Vec<usize>>,
}

impl Instance {
    async fn load(args: &Args, name: &'static str, folder: PathBuf, events: u64) -> Result<Self> {
        let log = Log::of(events, STREAM_EVENTS);
        let streams = Rc::new(Streams {
            lengths: vec![STREAM_EVENTS; log.streams as usize].into(),
            ..Streams::default()
        });
        let instance = Self { name, server: Server::annals(args, &folder)?, folder, streams };
        eprintln!("Loading {} events in {} streams", log.events(), log.streams);
        work::load(&instance.http(), log).await?;
        Ok(instance)
    }

    fn http(&self) -> Http {
        Http::plain(self.server.port, self.folder.clone())
    }

    /// Appends a second to old streams. Each writer has its own share of the streams.
    async fn append(contender: &dyn Contender, streams: &Rc<Streams>, duration: Duration) -> Result<f64> {
        let mut writers = 0..;
        let appending = work::together(contender, WRITERS, duration, |mut connection, end| {
            let (writer, streams) = (writers.next().unwrap_or_default(), streams.clone());
            async move {
                let lengths = &streams.lengths;
                let (share, mut count) = (lengths.borrow().len() / WRITERS, 0);
                while Instant::now() < end {
                    let index = writer * share + fastrand::usize(..share);
                    let mut stream = Stream {
                        name: Log::name(index as u64),
                        len: lengths.borrow()[index],
                        position: None,
                    };
                    let appended = connection.append(&mut stream, count..count + 1, Check::Revision).await;
                    appended.inspect_err(|_| streams.unanswered.borrow_mut().push(index))?;
                    lengths.borrow_mut()[index] = stream.len;
                    count += 1;
                }
                Ok((count, ()))
            }
        });
        Ok(appending.await?.0)
    }

    /// Kills the server under load, starts it again, and checks a sample of its streams. Returns the seconds that
    /// it took to be ready.
    async fn crash(self, args: &Args) -> Result<(Self, f64)> {
        let writers = self.http();
        let Self { name, folder, server, streams } = self;
        let kill = async {
            tokio::time::sleep(args.seconds.mul_f64(1.0 + 2.0 * fastrand::f64())).await;
            drop(server);
        };
        let (cut_off, ()) = tokio::join!(Self::append(&writers, &streams, args.seconds * 100), kill);
        ensure!(cut_off.is_err(), "the writers outlived the server");

        let started = Instant::now();
        let instance = Self { name, server: Server::annals(args, &folder)?, folder, streams };
        let took = started.elapsed().as_secs_f64();
        let mut connection = instance.http().connect().await?;
        let streams = instance.streams.lengths.borrow().len();
        let in_flight = instance.streams.unanswered.take();
        for index in in_flight.iter().copied().chain((0..20_000).map(|_| fastrand::usize(..streams))) {
            let stored = connection.read_stream(&Log::name(index as u64)).await?.events;
            let acknowledged = std::mem::replace(&mut instance.streams.lengths.borrow_mut()[index], stored);
            let unanswered = u64::from(in_flight.contains(&index));
            ensure!(
                (acknowledged..=acknowledged + unanswered).contains(&stored),
                "a stream lost or gained events"
            );
        }
        Ok((instance, took))
    }
}

pub async fn measure(args: &Args) -> Result<Vec<Row>> {
    let folder = servers::scratch(args)?;
    let usual = Instance::load(args, USUAL, folder.path().join("usual"), args.events).await?;
    let mut large = Instance::load(args, LARGE, folder.path().join("large"), args.events * 10).await?;

    let mut rates = Vec::new();
    for (name, over_grpc, to_old_streams) in [
        ("scale-new-streams-http", false, false),
        ("scale-new-streams-batch-append", true, false),
        ("scale-old-streams-http", false, true),
        ("scale-old-streams-batch-append", true, true),
    ] {
        let mut row = Row::new(name, "appends/s");
        for instance in (0..args.rounds).flat_map(|_| [&usual, &large]) {
            let contender: Box<dyn Contender> = match over_grpc {
                true => Box::new(Grpc::open(instance.server.port, None, true).await?),
                false => Box::new(instance.http()),
            };
            rustix::fs::sync();
            let (appends, duration) =
                (Appends { writers: WRITERS, events: 1, check: Check::Revision }, args.seconds * LONGER);
            let rate = match to_old_streams {
                true => Instance::append(&*contender, &instance.streams, duration).await?,
                false => appends.run(&*contender, duration, true).await?,
            };
            row.record(instance.name, rate);
        }
        row.hold(LARGE, &[USUAL], AtLeast(0.8));
        rates.push(row);
    }

    // Reads fill the caches that appends do not.
    let mut reader = large.http().connect().await?;
    for _ in 0..200_000 {
        let index = fastrand::usize(..large.streams.lengths.borrow().len());
        let stored = reader.read_stream(&Log::name(index as u64)).await?.events;
        ensure!(stored == large.streams.lengths.borrow()[index], "a stream does not hold what was appended");
    }
    let mut memory = Row::new("scale-peak-memory", "MB");
    for instance in [&usual, &large] {
        memory.record(instance.name, instance.server.peak_memory()?);
    }
    memory.hold(LARGE, &[], AtMost(512.0));

    let mut restart = Row::new("scale-ready-after-kill", "s");
    for _ in 0..args.rounds {
        let took;
        (large, took) = large.crash(args).await?;
        restart.record(LARGE, took);
    }
    restart.hold(LARGE, &[], AtMost(2.0));
    Ok(rates.into_iter().chain([memory, restart]).collect())
}
