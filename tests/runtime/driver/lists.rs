//! The tables in which a list's members reach the driver.

use hotfuse::{DynFunction, Expr, PrepareOptions, Target};

use super::*;

const MEMBERS: usize = 200;

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_a_list_is_captured_with_tables_that_the_driver_has_room_for() {
    let child = children(|_| {
        let has_room = Nvrtc::find(None).unwrap().version() >= (12, 1);
        let device = open(DeviceId::Cuda(0));
        let step = DynFunction::new(|inputs| {
            let (weights, gradients) = inputs.split_at(MEMBERS);
            let norm = Expr::stack(gradients.iter().map(|g| g.amax(())).collect::<Vec<_>>(), 0).amax(());
            weights.iter().zip(gradients).map(|(&p, &g)| p - g / norm).collect()
        });
        let spec = |number: usize| Spec::tensor(DType::F32, [1000 * (1 + number % MEMBERS)]).unwrap();
        let specs: Vec<_> = (0..2 * MEMBERS).map(spec).collect();
        let prepared = step.prepare_with(&device, &specs, &PrepareOptions::new()).unwrap();
        assert_eq!(device.counters().compiled, 4);
        assert_eq!(prepared.launches() == 4, has_room);

        let source = step.explain(&Target::of(&device), &specs).unwrap().source();
        let table_size = |rest: &str| {
            let (rows, words) = rest.split_once('>').unwrap().0.split_once(", ").unwrap();
            rows.parse::<usize>().unwrap() / 2 + words.parse::<usize>().unwrap()
        };
        let sizes: Vec<_> = source.split("__grid_constant__ Table<").skip(1).map(table_size).collect();
        assert_eq!(sizes.len(), prepared.launches() - 1);
        assert!(sizes.iter().all(|words| 8 * words <= if has_room { 32_764 } else { 4096 }));

        let (stream, addresses) =
            (ask(c"test_new_stream", 0), Vec::from_iter((1..=3 * MEMBERS).map(|it| it << 36)));
        let inputs: Vec<_> = addresses[..2 * MEMBERS].iter().map(|&it| ptr::without_provenance(it)).collect();
        let outputs: Vec<_> =
            addresses[2 * MEMBERS..].iter().map(|&it| ptr::without_provenance_mut(it)).collect();
        ask(c"test_toggle_capture", stream);
        ask(c"test_keep_table", sizes[sizes.len() - 1]);
        // SAFETY: the stand-in touches no memory, and never frees a stream.
        unsafe {
            let options = RunOptions::new().stream(Stream::from_raw(stream as *mut c_void));
            prepared.run_raw(&inputs, &[], &outputs, &options).unwrap();
        }
        assert_eq!(ask(c"test_queued", stream), prepared.launches());
        let table: Vec<_> = (0..sizes[sizes.len() - 1]).map(|word| ask(c"test_table_word", word)).collect();
        let has = |member: usize| addresses[member..].iter().step_by(MEMBERS).all(|it| table.contains(it));
        assert!(has(MEMBERS - 1));
        assert_eq!((0..MEMBERS).all(has), has_room);
    });
    let driver = build_driver();
    log_of(child("").env("LD_LIBRARY_PATH", driver.path()).output());
}
