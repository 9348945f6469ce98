//! Forward auth and `/json` beside gRPC, on the same rules, clients and number of open calls.

use std::time::Instant;

use crate::common::contender::Contender;
use crate::common::http1::{Callers, REQUESTS, Route};
use crate::common::load::Load;
use crate::common::rules::RULES;
use crate::common::workload::Shape;
use crate::options::Options;
use crate::rounds::{self, Row, Sender};
use crate::support::weir::Weir;

const LOAD: Load = Load::of(Shape::Layered);

pub fn measure(options: &Options, weir: &Contender) {
    let weir = weir.with_rules(format!("{RULES}{REQUESTS}"));
    let over_http = |name: &str, route| {
        let connect = move |weir: &Weir| -> Sender {
            let mut callers = Callers::connect(route, LOAD, weir);
            Box::new(move |length| {
                let end = Instant::now() + length;
                callers.run_while(|_| Instant::now() < end)
            })
        };
        Row { name: name.to_owned(), contender: &weir, connect: Box::new(connect) }
    };
    let grpc = Row { name: "gRPC".to_owned(), ..Row::over_grpc(&weir, LOAD) };
    let rows = [grpc, over_http("Forward auth", Route::ForwardAuth), over_http("`/json`", Route::Json)];
    rounds::compare_rows(&rows, options.rounds, options.seconds);
}
