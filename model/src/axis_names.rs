//! Finds an array's axis by its name, for shapes and workloads that name axes, such as
//! `time=-1,lat=16,lon=16` or `take:time:8`.

use crate::{Error, Result};

/// Returns the number of the first axis that has this name. `axes` has the names of an array's
/// axes, and is empty if they have none. The error lists them.
pub(crate) fn position(name: &str, axes: &[String]) -> Result<usize> {
    if let Some(place) = axes.iter().position(|axis| axis == name) {
        return Ok(place);
    }
    if axes.iter().all(String::is_empty) {
        return Err(Error::invalid(format!(
            "the array's axes have no names, so none is `{name}`"
        ))
        .with_fix("go by position: write a shape as 256x1024, and an axis as a number from 0"));
    }
    let listed: Vec<&str> = axes
        .iter()
        .map(|axis| {
            if axis.is_empty() {
                "one with no name"
            } else {
                axis
            }
        })
        .collect();
    Err(Error::invalid(format!("the array has no axis `{name}`"))
        .with_fix(format!("its axes are {}", listed.join(", "))))
}

#[cfg(test)]
mod tests {
    use crate::shape::Shape;
    use crate::workload::Workload;
    use proptest::prelude::*;

    fn axes(names: &[&str]) -> Vec<String> {
        names.iter().map(|&name| name.to_owned()).collect()
    }

    #[test]
    fn names_find_their_axes_in_any_order() {
        let shape: Shape = " Lon = 16, time=-1".parse().unwrap();
        assert_eq!(shape.axis_names(), ["Lon", "time"]);
        let lengths =
            shape.resolve_named(&axes(&["time", "lat", "Lon"]), &[100, 50, 60], &[7, 8, 9]);
        assert_eq!(lengths.unwrap()[..], [100, 8, 16]);
        let square = "obs=4".parse::<Shape>().unwrap().resolve_named(
            &axes(&["obs", "obs"]),
            &[9, 9],
            &[1, 1],
        );
        assert_eq!(square.unwrap()[..], [4, 4]);
    }

    #[test]
    fn a_wrong_name_lists_the_axes() {
        let error = |text: &str, names| {
            text.parse::<Shape>()
                .unwrap()
                .by_position(&axes(names))
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            error("LAT=2", &["time", "lat"]),
            "LAT=2: the array has no axis `LAT`\n  its axes are time, lat"
        );
        assert!(error("lat=2", &[]).contains("have no names"));
        assert!("lat=2".parse::<Shape>().unwrap().clip(&[5]).is_err());
        for text in [
            "a=1,a=2", "a=1,2", "=2", "a=", "a=0", "a=1 0", "a=1 b=2", "a=1x2", "a=1,,b=2",
        ] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_workload_reads_one_step_of_an_axis_that_is_not_named() {
        let placed = |text: &str| {
            text.parse::<Workload>()
                .unwrap()
                .by_position(&axes(&["time", "Y", "x"]))
                .unwrap()
        };
        assert_eq!(
            placed("window:time=-1,Y=4:8").to_string(),
            "window:-1x4x1:8"
        );
        assert_eq!(placed("take:Y:5").to_string(), "take:1:5");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_parses_prints_to_the_same_shape(text in "([aX ]{0,2}=[-12 ]{0,2},?){1,3}") {
            if let Ok(shape) = text.parse::<Shape>() {
                prop_assert_eq!(shape.to_string().parse(), Ok(shape));
            }
        }
    }
}
