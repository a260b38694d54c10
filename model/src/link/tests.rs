use proptest::prelude::*;

use super::*;

fn figures(text: &str) -> LinkFigures {
    text.parse::<Link>().unwrap().figures
}

fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.02, "{found} {expected}");
}

#[test]
fn a_written_tail_is_log_normal() {
    let link = figures("latency=27ms, P95=75ms");
    // From scipy.stats.lognorm(log(75 / 27) / norm.ppf(0.95), scale=0.027).
    for (fraction, seconds) in [
        (0.05, 0.00972),
        (0.5, 0.027),
        (0.8, 0.04554),
        (0.99, 0.1145),
    ] {
        assert_near(link.latency_at(fraction), seconds);
    }
    assert_near(link.mean_latency_s(), 0.03274);
    assert_near(figures("wan").latency_at(0.999), 0.1);
}

#[test]
fn measured_percentiles_give_the_shape_and_follow_an_edit() {
    // Nine in ten requests take 20 ms, and the others 200 ms.
    let mut link = figures("latency=20ms,p95=200ms");
    link.percentiles_s = [(0, 0.02), (50, 0.02), (89, 0.02), (91, 0.2), (95, 0.2)].into();
    assert_near(link.latency_at(0.8), 0.02);
    assert_near(link.latency_at(0.999), 0.2);
    assert_near(link.mean_latency_s(), 0.038);
    link.latency_s = 0.04;
    link.p95_s = 0.4;
    assert_near(link.latency_at(0.8), 0.04);
    assert_near(link.latency_at(0.93), 0.4);
}

#[test]
fn a_result_without_figures_had_a_cloud_without_a_tail() {
    assert!(figures("cloud").has_tail());
    assert!(!LinkFigures::implied_by("cloud").unwrap().has_tail());
    assert_eq!(LinkFigures::implied_by("lan"), Some(figures("lan")));
    assert_eq!(LinkFigures::implied_by("link.json"), None);
}

#[test]
fn wrong_links_are_refused() {
    for text in [
        "fast",
        "latency=50",
        "total=0",
        "bandwidth=90Mbps",
        "latency=1ms,",
        "p95=75ms",
        "latency=30ms,p95=10ms",
        "latency=30ms,p95=75",
        "rate=0",
        "rate=nan",
        "rate=many",
    ] {
        assert!(text.parse::<Link>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn a_link_file_reads_back(median in 1e-4..5.0, factor in 1.0..10.0, total in 1e4..1e11) {
        let figures = LinkFigures {
            latency_s: median,
            p95_s: median * factor,
            total: Some(total),
            percentiles_s: [(50, median), (95, median * factor)].into(),
            ..LinkFigures::default()
        };
        let file = LinkFile {
            link_version: LINK_VERSION,
            url: String::new(),
            probed_at: String::new(),
            in_flight: 1,
            figures: figures.clone(),
        };
        prop_assert_eq!(LinkFile::parse_figures(&file.to_json()), Ok(figures));
    }

    #[test]
    fn latencies_rise_with_their_fraction_and_are_bounded(
        p95_ms in 1u32..100_000, fraction in 0.0..0.999, step in 0.0..0.001,
    ) {
        let link = figures(&format!("latency=1ms,p95={p95_ms}ms"));
        let later = link.latency_at(fraction + step);
        prop_assert!(link.latency_at(fraction) <= later && later <= 10.0 * link.p95_s);
    }

    #[test]
    fn no_text_panics(text in "(latency|p95|rate|total)=\\PC{0,8}|\\PC{0,20}") {
        let _ = (text.parse::<Link>(), LinkFile::parse_figures(&text));
    }
}
