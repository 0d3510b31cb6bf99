//! The harness and the profiler on a real GPU. Each test has a process of its own, since CUPTI and
//! CUDA's settings belong to the process. Run them with `--test-threads 1`.

#![allow(unsafe_code)]

use std::{env, process::Command, thread, time::Duration};

use super::*;
use crate::{
    harness::profiler::{Backend, Profiler},
    platform::cuda::{Module, Shape},
};

const CHILD: &str = "FLEETMARK_TEST_CHILD";

fn alone(variables: &[(&str, &str)], test: impl FnOnce(&Gpu, &dyn Fn() -> Result<(), Error>)) {
    if env::var_os(CHILD).is_none() {
        let status = Command::new("timeout")
            .arg("60")
            .arg(env::current_exe().unwrap())
            .args([
                thread::current().name().unwrap(),
                "--exact",
                "--ignored",
                "--nocapture",
            ])
            .envs([(CHILD, "1")].iter().chain(variables).copied())
            .status();
        return assert!(status.unwrap().success());
    }
    let gpu = Gpu::nth(0).unwrap();
    let module = Module::from_ptx(&gpu, include_str!("spin.ptx")).unwrap();
    // SAFETY: the kernel takes a number of cycles, here about 5 us, and touches no memory.
    test(&gpu, &|| unsafe {
        module
            .kernel("spin")?
            .launch(Shape::linear(1, 1), &[&8000_u64])
    });
}

fn bench(gpu: &Gpu, timer: Option<Timer>, work: impl FnMut() -> Result<(), Error>) -> Timing {
    let options = Options {
        timer,
        ..Options::default()
    };
    let timing = do_bench(gpu, &options, Hooks::default(), work).unwrap();
    println!(
        "{:?}: {:.2} us {:?}",
        timing.timer(),
        timing.median(),
        timing.warnings()
    );
    timing
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn a_host_that_pauses_before_each_launch_does_not_move_the_time() {
    alone(&[], |gpu, spin| {
        for timer in [Timer::Cupti, Timer::Events] {
            let [prompt, paused] = [0, 200].map(|pause| {
                let launch = || {
                    thread::sleep(Duration::from_micros(pause));
                    spin()
                };
                bench(gpu, Some(timer), || launch().and_then(|()| launch())).median()
            });
            assert!((prompt - paused).abs() < 1.0, "{prompt} and {paused}");
        }
    });
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn many_blocks_are_timed_by_events_unless_those_would_miss_a_stream() {
    alone(&[], |gpu, _| {
        let other = Gpu::nth(0).unwrap();
        let modules =
            [gpu, &other].map(|it| Module::from_ptx(it, include_str!("spin.ptx")).unwrap());
        let shape = Shape {
            grid: [64, 32, 32],
            ..Shape::linear(1, 32)
        };
        // SAFETY: as in `alone`.
        let on =
            |stream: usize| unsafe { modules[stream].kernel("spin")?.launch(shape, &[&0_u64]) };
        let seen = |it: Timing| {
            (
                it.timer(),
                it.warnings().contains(&Warning::SlowedByTracing),
            )
        };
        let one = bench(gpu, None, || on(0));
        assert!(!one.warnings().contains(&Warning::HostNotHidden));
        assert_eq!(seen(one), (Timer::Events, false));
        assert_eq!(
            seen(bench(gpu, Some(Timer::Cupti), || on(0))),
            (Timer::Cupti, true)
        );
        assert_eq!(
            seen(bench(gpu, None, || on(0).and_then(|()| on(1)))),
            (Timer::Cupti, true)
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn lazy_loading_does_not_stall_the_gate() {
    alone(&[("CUDA_MODULE_LOADING", "LAZY")], |gpu, spin| {
        let options = Options {
            warmups: 0,
            ..Options::default()
        };
        let timing = do_bench(gpu, &options, Hooks::default(), spin).unwrap();
        assert!(!timing.warnings().contains(&Warning::HostNotHidden));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn blocking_launches_are_timed_with_a_warning() {
    alone(&[("CUDA_LAUNCH_BLOCKING", "1")], |gpu, spin| {
        for timer in [None, Some(Timer::Events)] {
            assert!(
                bench(gpu, timer, spin)
                    .warnings()
                    .contains(&Warning::HostNotHidden)
            );
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn work_that_waits_for_the_gpu_is_timed_with_a_warning() {
    alone(&[], |gpu, spin| {
        let timing = bench(gpu, None, || spin().and_then(|()| gpu.wait()));
        assert!(timing.warnings().contains(&Warning::HostNotHidden));
    });
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn with_cupti_taken_events_do_the_timing_and_the_profiling() {
    alone(&[], |gpu, spin| {
        let by_cupti = bench(gpu, None, spin);
        assert_eq!(by_cupti.timer(), Timer::Cupti);
        crate::platform::cupti::take_as_another_tool();
        let by_events = bench(gpu, None, spin);
        assert_eq!(by_events.timer(), Timer::Events);
        assert!(by_events.warnings()[0].to_string().contains("taken"));
        assert_eq!(Profiler::start().unwrap().backend(), Backend::Events);
    });
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn every_back_end_counts_the_work_and_not_the_harness() {
    alone(&[], |gpu, spin| {
        for backend in [Backend::Cupti, Backend::Events, Backend::Host] {
            let profiler = Profiler::with(backend).unwrap();
            for timer in [Timer::Cupti, Timer::Events] {
                bench(gpu, Some(timer), spin);
            }
            let profile = profiler.profile().unwrap();
            println!("{profile}");
            let counts: Vec<_> = profile
                .kernels
                .iter()
                .map(|it| (&*it.name, it.count))
                .collect();
            assert_eq!(counts, [("spin", 2 * 126)]);
            profiler.clear().unwrap();
            assert_eq!(profiler.profile().unwrap().total(), Duration::ZERO);
        }
    });
}

#[test]
#[ignore = "needs a GPU and CUPTI"]
fn a_kernel_does_not_take_the_name_of_one_whose_module_was_dropped() {
    alone(&[], |gpu, _| {
        let profiler = Profiler::with(Backend::Cupti).unwrap();
        for number in 0..20 {
            let name = format!("spin{number}");
            let ptx = include_str!("spin.ptx").replace("spin", &name);
            let module = Module::from_ptx(gpu, &ptx).unwrap();
            let kernel = module.kernel(&name).unwrap();
            // SAFETY: as in `alone`.
            unsafe { kernel.launch(Shape::linear(1, 1), &[&8000_u64]) }.unwrap();
        }
        gpu.wait().unwrap();
        let kernels = profiler.profile().unwrap().kernels;
        assert_eq!(Vec::from_iter(kernels.iter().map(|it| it.count)), [1; 20]);
    });
}
