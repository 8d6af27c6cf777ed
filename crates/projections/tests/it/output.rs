use annals_projections::{Options, Spec, View};
use annals_store::NewEvent;
use serde_json::json;

use crate::support::*;

fn orders() -> World {
    let world = World::new();
    world.append(&[
        ("order-1", "Added", "1"),
        ("order-2", "Added", "5"),
        ("order-1", "Added", "0"),
        ("order-1", "Added", "9"),
    ]);
    world
}

#[test]
fn emitted_events_carry_their_cause() {
    let world = World::new();
    world.append_one("order-1", NewEvent::new("Placed").json("{}").correlation("sale"));
    world.fold(
        "var linkTo = function () {};
         fromStream('order-1').when({ Placed(s, e) {
            emit('out', 'Noted', { at: new Date(0) }, { by: 'me', $causedBy: 'forged', gone: undefined });
            emit('$$out', '$metadata', { $maxCount: 5 });
            linkTo('out', e, { note: 'a \"link\"' });
            linkStreamTo('out', e.streamId);
         } })",
    );
    assert_eq!(world.texts("out"), [r#"Noted {"at":"1970-01-01T00:00:00.000Z"}"#, "Placed {}", "$@ order-1"]);
    let (out, cause) = (world.read("out"), world.read("order-1")[0].id().to_string());
    assert_eq!(json(out[0].metadata()), json!({"by": "me", "$causedBy": cause, "$via": [["p", "Placed"]]}));
    assert_eq!((out[0].correlation(), out[0].causation()), (Some("sale"), Some(&*cause)));
    assert_eq!((out[1].correlation(), &json(out[1].metadata())["note"]), (None, &json!("a \"link\"")));
    assert_eq!(world.store.metadata("out").unwrap().unwrap().max_count, Some(5));
}

#[test]
fn a_refused_emit_stops_the_projection_at_its_event_even_if_the_script_catches_it() {
    for (call, words) in [
        ("emit('order-2', 'T', {})", "stream order-2 has another writer's events"),
        ("emit('$$order-2', '$metadata', { $tb: 9 })", "stream order-2 has another writer's events"),
        ("emit('$ce-order', 'T', {})", "belongs to $by_category"),
        ("emit('$settings', 'T', {})", "belongs to the server"),
        ("emit('$$$consumer-definitions', '$metadata', {})", "belongs to the server"),
        ("try { emit('$credentials', 'T', {}) } catch (_) {}", "belongs to the server"),
        ("emit('out', 'T', 'text')", "`data` must be an object"),
        ("emit('', 'T', {})", "`stream` must be a string"),
        ("linkTo('out', e.data)", "`event` must be an object"),
        ("linkTo('out', {})", "the event that the handler was given"),
    ] {
        let world = orders();
        let fault = world.fault(&format!(
            "fromAll().when({{ Added(s, e) {{ linkTo('ok', e); if (e.data === 0) {{ {call} }} }} }})"
        ));
        assert!(
            fault.starts_with("event 1 of order-1, at position 3: ") && fault.contains(words),
            "{call}: {fault}"
        );
        assert_eq!(world.texts("ok"), ["Added 1", "Added 5"]);
    }
    let (world, text) = (orders(), "fromAll().whenAny((s, e) => linkTo('out', e))".to_owned());
    let barred = world.resume(Spec {
        options: Options { emit: false, ..Options::default() },
        ..Spec::unstored("p".into(), text)
    });
    assert!(world.settle(&barred).unwrap_err().contains("'emit' is not allowed"));
}

const SUM: &str = "when({ $init: () => ({ sum: 0 }), Added(s, e) { s.sum += e.data } })";

#[test]
fn each_new_result_is_output() {
    let world = orders();
    world.fold(&format!("fromStream('order-1').{SUM}.outputState()"));
    assert_eq!(world.texts("$projections-p-result"), [r#"Result {"sum":1}"#, r#"Result {"sum":10}"#]);

    let script = format!(
        "fromCategory('order').foreachStream().{SUM}.transformBy((s) => (s.sum *= 2, s)).filterBy((s) => s.sum < 15)"
    );
    let projection = world.start("q", &script);
    world.settle(&projection).unwrap();
    world.append(&[("order-2", "Added", "0"), ("order-2", "Added", "1")]);
    assert_eq!(world.results(&world.resume(projection.spec().clone())), json!({"order-2": {"sum": 12}}));
    assert_eq!(projection.view(View::State, "order-1").unwrap().unwrap(), r#"{"sum":10}"#);
    assert_eq!(world.texts("$projections-q-order-1-result"), [r#"Result {"sum":2}"#, "ResultRemoved "]);
    assert_eq!(
        world.texts("$projections-q-result"),
        [r#"Result {"sum":2}"#, r#"Result {"sum":10}"#, "ResultRemoved ", r#"Result {"sum":12}"#]
    );
    assert_eq!(world.texts("$projections-q-partitions"), ["$partition order-1", "$partition order-2"]);

    world.results(
        &world.start(
            "r",
            &format!("fromCategory('order').foreachStream().{SUM}.outputTo('sums', 'sum-{{0}}')"),
        ),
    );
    assert_eq!((world.read("sums").len(), world.read("sum-order-2").len()), (4, 2));
    world.results(&world.start(
        "s",
        &format!("options({{ resultStreamName: 'total' }}); fromStream('order-1').{SUM}.outputState()"),
    ));
    assert_eq!(world.read("total").len(), 2);
}

#[test]
fn a_projection_that_feeds_itself_is_stopped() {
    for script in [
        "fromAll().whenAny((s, e) => { emit('copies', 'Copy', {}, e.metadata); emit('copies', 'Copy', {}) })",
        "fromAll().whenAny((s, e) => emit('copies', e.eventType + 'x', {}))",
        "fromCategory('order').whenAny((s, e) => linkTo('order-all', e))",
        "fromAll().whenAny((s) => ({ n: (s.n || 0) + 1 })).outputTo('count')",
    ] {
        let world = orders();
        let fault = world.fault(script);
        assert!(
            fault.contains("it feeds itself: this event comes from its own output (emitted by p on Added"),
            "{script}: {fault}"
        );
        assert!(world.store.head().0 < 100, "{script}");
    }
}

#[test]
fn so_is_a_ring_of_projections_but_not_a_chain_that_ends() {
    let world = orders();
    let first =
        world.start("first", "fromStreams('order-2', 'b').when({ Added: () => emit('a', 'Passed', {}) })");
    let second = world.start("second", "fromStream('a').when({ Passed: () => emit('b', 'Added', {}) })");
    world.settle(&first).ok();
    world.settle(&second).unwrap();
    assert!(
        world.settle(&first).unwrap_err().contains("emitted by first on Added, then by second on Passed")
    );

    world.append_one(
        "order-3",
        NewEvent::new("Added").json("0").metadata(&br#"{"$via":[["p","Added"]]}"#[..]),
    );
    let chain = "fromCategories('order', 'step')
        .when({ Added: () => emit('step-1', 'A', {}), A: () => emit('step-2', 'B', {}), B: (s) => ({ n: (s.n || 0) + 1 }) })";
    assert_eq!(world.fold(chain)[""], json!({"n": 5}));
}
