//! A macro that lets inner loops use the SIMD instructions of the processor that they run on.

/// Compiles functions for several instruction sets, and picks one at run time, so that the binary
/// is portable.
#[macro_export]
macro_rules! vectorised {
    ($($function:item)+) => {$(
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        $function
    )+};
}
