//! Plants one fault at a time in what a reader returns. The exact check must catch each fault, and
//! must pass the right values.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use chunkbench_dataset::convention::StoredArray;
use chunkbench_dataset::rewrite::write;
use chunkbench_dataset::values::{ArrayValues, DenseSource, ValueSource};
use chunkbench_model::dtype::Dtype;
use chunkbench_model::grid::{Selection, whole};
use chunkbench_model::layout::Encoding;
use chunkbench_model::random::Random;
use chunkbench_model::workload::{Op, WorkloadJob};
use chunkbench_storage::array::copy_box;
use chunkbench_storage::format::{ChunkDecoder, Destination, Location};
use chunkbench_storage::store::{MemoryStore, Store};
use chunkbench_storage::workspace::Workspace;

use super::round_trips::{layout, one_of, selection, workspace};
use crate::Result;
use crate::compute;
use crate::measure::exact::Truth;
use crate::measure::oracle;

const SIDE: usize = 12;
const SHAPE: [u64; 2] = [SIDE as u64; 2];
const CHUNK: usize = 4;

/// A square matrix, as the bits of its values.
#[derive(Clone)]
struct Matrix {
    dtype: Dtype,
    bits: Vec<u64>,
}

impl DenseSource for Matrix {
    fn shape(&self) -> &[u64] {
        &SHAPE
    }

    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn read(&self, region: &[Range<u64>], out: &mut [u8]) -> Result<()> {
        let size = self.dtype.size();
        let bytes: Vec<u8> = self
            .bits
            .iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(size))
            .collect();
        copy_box(self.dtype, (&bytes, &whole(&SHAPE)), (out, region));
        Ok(())
    }
}

impl Matrix {
    fn bits_of(dtype: Dtype, value: f64) -> u64 {
        let mut bytes = [0; 8];
        dtype.set(value, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    fn random(random: &mut Random, dtype: Dtype, with_nan: bool) -> Self {
        let odd = [
            f64::NAN,
            f64::INFINITY,
            f64::NEG_INFINITY,
            9.969_21e36,
            -0.0,
        ];
        let mut value = |_| match random.below(10) {
            0..4 => 0,
            4 if with_nan => Self::bits_of(dtype, one_of(random, &odd)),
            _ if dtype.kind() == 'f' => {
                Self::bits_of(dtype, 250.0 + random.below(1 << 50) as f64 / 3e13)
            }
            _ => random.bits() >> (64 - 8 * dtype.size()),
        };
        Self {
            dtype,
            bits: (0..SIDE * SIDE).map(&mut value).collect(),
        }
    }

    fn with_fault(&self, fault: &str, random: &mut Random) -> Self {
        let mut bits = self.bits.clone();
        let [a, b] = [0; 2].map(|_| random.below(bits.len() as u64) as usize);
        match fault {
            // The last bit, which changes a value least, or the sign.
            "value" => bits[a] ^= 1 << one_of(random, &[0, 8 * self.dtype.size() - 1]),
            "swap" => bits.swap(a, b),
            "shift" => bits[a / SIDE * SIDE..][..SIDE].rotate_left(1),
            "transposed chunk" => {
                let corner = a / SIDE / CHUNK * CHUNK * SIDE + a % SIDE / CHUNK * CHUNK;
                for (i, j) in (0..CHUNK).flat_map(|i| (0..i).map(move |j| (i, j))) {
                    bits.swap(corner + i * SIDE + j, corner + j * SIDE + i);
                }
            }
            "lost precision" => bits.iter_mut().for_each(|bits| *bits &= !7),
            _ => {}
        }
        Self { bits, ..*self }
    }

    /// What a job selects. A sparse layout has only one zero.
    fn selected(&self, job: &WorkloadJob, sparse: bool) -> Vec<u64> {
        let places = job.steps.iter().flat_map(|Selection(picks)| {
            let along = move |axis: usize| {
                (0..picks[axis].count()).map(move |position| picks[axis].at(position) as usize)
            };
            along(0).flat_map(move |i| along(1).map(move |j| i * SIDE + j))
        });
        let is_zero = |bits: u64| sparse && self.dtype.get(&bits.to_le_bytes()) == 0.0;
        places
            .map(|place| self.bits[place])
            .map(|bits| if is_zero(bits) { 0 } else { bits })
            .collect()
    }

    /// Writes it in a random layout, and gives that.
    fn store(
        &self,
        random: &mut Random,
        encoding: Encoding,
        workspace: &Workspace,
    ) -> (StoredArray, Location) {
        let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
        let array = StoredArray::ours(
            "a".into(),
            layout(random, &SHAPE, encoding),
            SHAPE[..].into(),
            self.dtype,
        );
        let to = Destination {
            store: &store,
            key: "a",
            workspace,
            partial: None,
            consolidated: false,
            unchanged: HashSet::new(),
        };
        write(
            &ArrayValues::new(ValueSource::Dense(Arc::new(self.clone())), &workspace.stop),
            &array,
            &to,
            None,
        )
        .unwrap();
        (array, Location::new(&store, "a"))
    }
}

/// The exact check of a reader that returns `returned` from a layout.
fn check(
    source: &ValueSource,
    returned: &Matrix,
    encoding: Encoding,
    job: &WorkloadJob,
    random: &mut Random,
) -> Result<()> {
    let workspace = &workspace();
    let (array, location) = returned.store(random, encoding, workspace);
    let array = array
        .open(
            &location,
            one_of(random, &[ChunkDecoder::Native, ChunkDecoder::Libhdf5]),
        )
        .unwrap();
    let block = [0; 2].map(|_| 1 + random.below(SIDE as u64));
    let fetcher = workspace.fetcher(&*location.store);
    let mut read = |job: &WorkloadJob| compute::digests(&array, job, &block, &fetcher);
    let expected = oracle::answers(source, &[job], workspace)
        .unwrap()
        .remove(0)
        .unwrap();
    let truth = Truth {
        source,
        workspace,
        sparse_layout: encoding != Encoding::Dense,
    };
    truth.check(job, &expected, &read(job).unwrap(), &mut read)
}

#[test]
fn every_planted_fault_is_caught_and_right_values_pass() {
    let workspace = workspace();
    for fault in [
        "none",
        "value",
        "swap",
        "shift",
        "transposed chunk",
        "lost precision",
    ] {
        let mut caught = 0;
        for seed in 0..100 {
            let random = &mut Random::new(seed, fault);
            let dtype = one_of(
                random,
                &[
                    Dtype::F16,
                    Dtype::F32,
                    Dtype::F64,
                    Dtype::I64,
                    Dtype::U8,
                    Dtype::I16,
                ],
            );
            let right = Matrix::random(random, dtype, seed % 2 == 0);
            let returned = right.with_fault(fault, random);
            let encodings = [Encoding::Csr, Encoding::Csc];
            let encoding = if seed % 4 < 2 {
                Encoding::Dense
            } else {
                one_of(random, &encodings)
            };
            let mut source = ValueSource::Dense(Arc::new(right.clone()));
            if encoding != Encoding::Dense && random.below(2) == 0 {
                let own = one_of(random, &encodings);
                let (array, location) = right.store(random, own, &workspace);
                let array = array.open(&location, ChunkDecoder::Native).unwrap();
                source =
                    ValueSource::stored(array, None, workspace.fetcher(&*location.store)).unwrap();
            }
            let job = match one_of(random, &[Op::Total, Op::Sum { axis: 0 }, Op::Mean]) {
                Op::Total => WorkloadJob {
                    op: Op::Total,
                    steps: [0; 6].map(|_| selection(random, &SHAPE)).into(),
                    batch: true,
                    starts_a_scan: false,
                },
                op => WorkloadJob {
                    op,
                    steps: vec![Selection::all(&SHAPE)],
                    batch: false,
                    starts_a_scan: false,
                },
            };
            let [before, after] = [&right, &returned]
                .map(|matrix| matrix.selected(&job, encoding != Encoding::Dense));
            let outcome = check(&source, &returned, encoding, &job, random);
            assert_eq!(
                outcome.is_ok(),
                before == after,
                "{fault}, seed {seed}, {dtype} as {encoding}: {outcome:?}"
            );
            caught += u32::from(outcome.is_err());
        }
        assert_eq!(
            caught > 50,
            fault != "none",
            "{fault} changed what was read {caught} times"
        );
    }
}

#[test]
fn the_error_names_the_place_and_both_values() {
    let random = &mut Random::new(0, "place");
    let job = WorkloadJob {
        op: Op::Sum { axis: 1 },
        steps: vec![Selection::all(&SHAPE)],
        batch: false,
        starts_a_scan: false,
    };
    let changes = [
        (
            Dtype::I64,
            (1 << 53) + 1,
            1 << 53,
            "9007199254740992 instead of 9007199254740993",
        ),
        (Dtype::I16, 0xFFFF, 0, "0 instead of -1"),
        (Dtype::F32, 0x8000_0000, 0, "0.0 instead of -0.0"),
        (
            Dtype::F32,
            0x7FC0_0001,
            0x7FC0_0000,
            "NaN (0x7fc00000) instead of NaN (0x7fc00001)",
        ),
    ];
    for (dtype, before, after, said) in changes {
        let mut right = Matrix::random(random, dtype, true);
        let mut returned = right.clone();
        right.bits[7 * SIDE + 5] = before;
        returned.bits[7 * SIDE + 5] = after;
        let error = check(
            &ValueSource::Dense(Arc::new(right)),
            &returned,
            Encoding::Dense,
            &job,
            random,
        )
        .unwrap_err();
        assert_eq!(
            error.cause(),
            format!("wrong answer: the value at [7, 5] is {said}")
        );
    }
}
