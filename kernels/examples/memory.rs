//! Compares the kinds of host memory as the source of a copy to the first GPU.

use fleetmark_kernels::{
    cuda::Gpu,
    memory::{Bench, Host, Method, Operation},
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gpu = Gpu::nth(0)?;
    let mut bench = Bench::on_gpu(&gpu)?;
    for host in [Host::Heap, Host::Pageable, Host::Pinned, Host::PinnedPool] {
        let name = host.name();
        match bench.measure(Operation::H2d(host, Method::Engine), 64 << 20) {
            Ok(copies) => {
                let rate = copies.gigabytes_per_second(copies.time());
                println!("{name:12} {rate:6.1} GB/s");
            }
            Err(miss) => println!("{name:12} {miss}"),
        }
    }
    Ok(())
}
