//! The sandbox by itself.

use annals_script::{Field, Sandbox, Saved, ScriptError, Worker, limits, restore, save};
use annals_store::{Append, Event, Expected, NewEvent, Store, Uuid};
use rquickjs::{Function, IntoJs};

static FIELDS: [Field; 1] = [Field { names: &["type"], make: |ctx, it| it.event.event_type().into_js(ctx) }];

fn inside<T: Send + 'static>(work: impl for<'js> Fn(&Sandbox<'js>) -> T + Send + 'static) -> T {
    let serve = move |sandbox: &Sandbox<'_>, requests: annals_script::Requests<(), T>| {
        requests.answer(|()| work(sandbox))
    };
    Worker::start("test.js", &FIELDS, serve).unwrap().ask(()).unwrap()
}

fn event(id: u128, bytes: usize) -> Event {
    let store = Store::in_memory().unwrap();
    let event = NewEvent::new("T").id(Uuid::from_u128(id)).bytes(vec![0; bytes]);
    store.append(Append::to("s", Expected::Any, [event]).unwrap()).unwrap();
    store.read_stream("s", Default::default()).unwrap().next().unwrap().unwrap()
}

/// Calls the script's `f` with the event, `times` times.
fn call(text: &str, event: Event, times: usize) -> Result<Saved, ScriptError> {
    let text = text.to_owned();
    inside(move |sandbox| {
        sandbox.run(&text)?;
        let function: Function = sandbox.work(|| sandbox.ctx().globals().get("f"))?;
        let once = || sandbox.call(limits::CALL_TIME, &function, (sandbox.enter(&event)?,));
        (1..times).try_for_each(|_| once().map(drop))?;
        once().and_then(|value| sandbox.work(|| save(&value)))
    })
}

fn value(expression: &str) -> String {
    call(&format!("f = (event) => ({expression})"), event(1, 0), 1).unwrap().json
}

#[test]
fn nothing_outside_can_be_reached() {
    let names = "require process std os fetch XMLHttpRequest setTimeout performance eval WeakRef print";
    for name in names.split(' ') {
        assert_eq!(value(&format!("typeof {name}")), r#""undefined""#, "{name}");
    }
    assert!(call("import fs from 'fs'", event(1, 0), 1).unwrap_err().cause.contains("SyntaxError"));
}

#[test]
fn the_clock_and_random_numbers_follow_from_the_event() {
    let script = "f = () => [Date.now(), +new Date(), Math.random(), Math.random()]";
    let first = event(1, 0);
    let numbers = |event| serde_json::from_str::<[f64; 4]>(&call(script, event, 3).unwrap().json).unwrap();
    let now = first.recorded().as_millisecond() as f64;
    // SplitMix64's published sequence for the seed 1.
    let expected =
        [0x910a_2dec_8902_5cc1_u64, 0xbeeb_8da1_658e_ec67].map(|bits| (bits >> 11) as f64 / 2_f64.powi(53));
    let found = numbers(first);
    assert_eq!(found[..2], [now, now]);
    assert!((found[2] - expected[0]).abs() < 1e-15 && (found[3] - expected[1]).abs() < 1e-15, "{found:?}");
    assert_ne!(numbers(event(2, 0))[2], found[2]);
}

#[test]
fn each_fault_has_its_line_and_cause() {
    for (body, line, words) in [
        // The engine keeps no line for a bare jump, so these have their function's.
        ("while (true) {}", 1, "more than 250 ms"),
        ("for (;;) try { for (;;) {} } catch (_) {}", 1, "more than 250 ms"),
        ("/^(a+)+$/.test('a'.repeat(60) + 'b')", 2, "more than 250 ms"),
        ("const all = []; for (;;) all.push(new ArrayBuffer(1 << 26))", 2, "256 MiB of memory"),
        ("(function deep() { deep(); })()", 2, "stack"),
        ("event.nothing.more", 2, "TypeError"),
        ("throw new Error('no such card')", 2, "Error: no such card"),
        ("throw 'text'", 1, "it threw text"),
        ("throw { code: 7 }", 1, r#"it threw {"code":7}"#),
        ("return (async () => 1)()", 1, "promise"),
        ("let let = 1", 2, "SyntaxError"),
    ] {
        let error = call(&format!("function f(event) {{\n{body}\n}}"), event(1, 0), 1).unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("test.js:{line}: ")) && error.cause.contains(words),
            "{body}: {error}"
        );
    }
    assert!(call("for (;;) {}", event(1, 0), 1).unwrap_err().cause.contains("more than 500 ms"));
}

#[test]
fn events_that_a_script_keeps_count_as_its_memory() {
    assert!(call("f = (event) => event.type", event(1, 8 << 20), 40).is_ok());
    let error = call("all = []; f = (event) => all.push(event)", event(1, 8 << 20), 40).unwrap_err();
    assert!(error.cause.contains("256 MiB of memory"), "{error}");
}

#[test]
fn an_event_behaves_as_an_object() {
    assert_eq!(
        value("[{ ...event }, 'type' in event, event.hasOwnProperty('x'), String(event)]"),
        r#"[{"type":"T"},true,false,"[object Object]"]"#
    );
    assert_eq!(
        value("event.mine = event, event.mine.type = 'U', delete event.mine, event"),
        r#"{"type":"U"}"#
    );
}

#[test]
fn values_past_the_limits_are_refused() {
    for (expression, words) in [
        ("Array(100).fill('x'.repeat(1 << 20))", "more than 16 MiB"),
        ("[undefined, 'x'.repeat(17 << 20)]", "more than 16 MiB"),
        ("Array(101).fill().reduce((inner) => [inner], 0)", "100 levels"),
        ("(a = {}, a.a = a)", "circular"),
    ] {
        let error = call(&format!("f = () => {expression}"), event(1, 0), 1).unwrap_err();
        assert!(error.cause.contains(words), "{expression}: {error}");
    }
}

#[test]
fn a_saved_value_comes_back_equal() {
    // Each seed makes a value from a pool of odd ones. `describe` tells apart all that a script could.
    const SCRIPT: &str = r#"
        let seed, made;
        const pick = (n) => (seed = (seed * 1103515245 + 12345) % 2147483648, Math.floor(seed / 65536) % n);
        const PLAIN = [0, -1, 2 ** 53 + 2, 1e21, 0.1, 5e-324, "", "\"é\n\u2028", true, null];
        const ODD = [-0, NaN, -Infinity, undefined, 10n ** 20n, "\ud800"];
        const KEYS = ["b", "a", "7", "__proto__", "constructor", "\n"];
        function make(depth, odd) {
            const items = () => Array.from({ length: pick(4) }, () => make(depth + 1, odd));
            const fill = (object) => items().reduce((object, value) => Object.defineProperty(
                object, KEYS[pick(KEYS.length)], { value, enumerable: true, configurable: true, writable: true }), object);
            const keep = (value) => (made.push(value), value);
            switch (depth > 3 ? 0 : pick(odd ? 10 : 3)) {
                case 0: return PLAIN[pick(PLAIN.length)];
                case 1: return keep(items());
                case 2: return keep(fill({}));
                case 3: return ODD[pick(ODD.length)];
                case 4: return keep(new Date(pick(2) ? pick(1000) : NaN));
                case 5: return keep(new Set(items()));
                case 6: return keep(new Map(items().map((item, i) => [i % 2 ? `k${i}` : i, item])));
                case 7: return keep(fill(Object.create(null)));
                case 8: return keep(Object.assign([], { named: 1 }));
                default: return made[pick(made.length || 1)];
            }
        }
        function sample(n) { seed = n + 1, made = []; return [make(0, n % 2), make(0, n % 2)]; }
        function describe(value, seen = []) {
            if (Object(value) !== value) return `${typeof value}:${Object.is(value, -0) ? "-0" : escape(String(value))}`;
            if (seen.includes(value)) return `#${seen.indexOf(value)}`;
            seen.push(value);
            const inner = value instanceof Date ? [+value] : value instanceof Set || value instanceof Map ? [...value] : Object.entries(value);
            const kind = Object.getPrototypeOf(value)?.constructor.name;
            return `${kind}(${inner.flat(value instanceof Set ? 0 : 1).map((part) => describe(part, seen))})`;
        }"#;
    let exact = inside(|sandbox| {
        sandbox.run(SCRIPT).unwrap();
        let [sample, describe] =
            ["sample", "describe"].map(|name| sandbox.ctx().globals().get::<_, Function>(name).unwrap());
        let is_exact = |seed: &u32| {
            let original = sandbox.call(limits::CALL_TIME, &sample, (*seed,)).unwrap();
            let saved = sandbox.work(|| save(&original)).unwrap();
            let restored = sandbox.work(|| restore(sandbox.ctx(), &saved)).unwrap();
            let [before, after] =
                [original, restored].map(|value| describe.call::<_, String>((value,)).unwrap());
            assert_eq!(before, after, "seed {seed}");
            assert!(seed % 2 == 1 || saved.exact.is_empty(), "seed {seed} is plain");
            assert!(!saved.json.contains('\n') && !saved.exact.contains('\n'));
            !saved.exact.is_empty()
        };
        (0..2000).filter(is_exact).count()
    });
    assert!(exact > 500, "{exact}");
    assert_eq!(
        value("{ s: new Set([1]), m: new Map([['k', 2n]]), d: new Date(0), u: undefined, n: NaN }"),
        r#"{"s":[1],"m":{"k":"2"},"d":"1970-01-01T00:00:00.000Z","n":null}"#
    );
}

#[test]
fn json_is_read_as_the_engine_would_read_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut number = |_| match random.u8(..3) {
        0 => format!("{:e}", f64::from_bits(random.u64(..0x7ff << 52))),
        1 => format!("-{}.{}", random.u64(..), random.u128(..)),
        _ => (random.i128(..) >> random.u8(..128)).to_string(),
    };
    let odd = [
        "-0",
        "-0.0",
        "0e0",
        "-0e5",
        "1.0",
        "1e999",
        "-1e-999",
        "2147483648",
        "-2147483649",
        "9007199254740993",
        " null ",
        r#""\ud800""#,
        r#""\ud83d\ude00 é \u0000 \/""#,
        r#"{"b":1,"2":2,"1":3,"b":4,"":5,"\u00e9":6,"é":7,"\u0000":8}"#,
        r#"{"__proto__":{"a":1},"toString":2,"length":[[],{}]}"#,
        r#"{"\udc00":1}"#,
    ];
    let texts: Vec<String> = (0..3000).map(&mut number).chain(odd.map(String::from)).collect();
    inside(move |sandbox| {
        let same = "same = (text, value, other = JSON.parse(text)) =>
            Object(value) === value ? JSON.stringify(value) === JSON.stringify(other) : Object.is(value, other)";
        sandbox.run(same).unwrap();
        let same: Function = sandbox.ctx().globals().get("same").unwrap();
        for text in &texts {
            let value = annals_script::parse(sandbox.ctx(), text.as_bytes()).unwrap();
            assert_eq!(
                sandbox.call(limits::CALL_TIME, &same, (text, value)).unwrap().as_bool(),
                Some(true),
                "{text}"
            );
        }
    });
}
