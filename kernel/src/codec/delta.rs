//! numcodecs' differences between neighbours.

use chunkbench_model::dtype::{Dtype, Element, with_type};

use super::stage::{Family, Role, Stage, found};

pub(super) const FAMILY: Family = Family {
    zarr: |name, settings, size| {
        let same_type = settings["astype"].is_null() || settings["astype"] == settings["dtype"];
        let dtype: Dtype = settings["dtype"].as_str()?.parse().ok()?;
        found(Delta(dtype)).filter(|_| name == "delta" && same_type && dtype.size() == size)
    },
    ..Family::NONE
};

#[derive(Debug)]
struct Delta(Dtype);

impl Stage for Delta {
    fn name(&self) -> &'static str {
        "delta"
    }

    fn role(&self) -> Role {
        Role::Filter
    }

    fn undo(&self, bytes: &[u8], out: &mut [u8]) -> Option<usize> {
        undo_delta(self.0, bytes, out);
        Some(bytes.len())
    }
}

fn undo_delta(dtype: Dtype, bytes: &[u8], out: &mut [u8]) {
    let size = dtype.size();
    let pairs = bytes.chunks_exact(size).zip(out.chunks_exact_mut(size));
    if dtype.kind() == 'f' {
        with_type!(dtype, T => pairs.fold(0.0, |sum, (step, out)| {
            let value = T::from_f64(sum + Element::to_f64(T::load(step)));
            value.store(out);
            Element::to_f64(value)
        }));
    } else {
        pairs.fold(0u64, |sum, (step, out)| {
            let mut wide = [0; 8];
            wide[..size].copy_from_slice(step);
            let value = sum.wrapping_add(u64::from_le_bytes(wide));
            out.copy_from_slice(&value.to_le_bytes()[..size]);
            value
        });
    }
}
