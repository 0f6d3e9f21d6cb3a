//! Draws a source's window for a terminal, with the offset's place in it and the budget.

use super::reports::span;
use crate::api::pod::Level;
use crate::retention::Verdict;

const WIDTH: u64 = 60;

/// Time runs to the right. The window reaches as far left of the offset as the offset has to live.
pub fn draw(verdict: &Verdict) -> Vec<String> {
    if verdict.level == Level::GapDetected {
        return vec![
            "        offset      oldest kept                                 now".to_owned(),
            format!("Window  ● ╳╳╳╳╳╳╳╳╳ ├{}┤", "━".repeat(45)),
        ];
    }
    let Some(terms) = &verdict.budget else { return Vec::new() };
    let parts = [
        ("░", "safety margin", terms.safety_margin_seconds),
        ("▒", "catch-up", terms.catch_up_seconds),
        ("█", "longest outage", terms.longest_outage_seconds),
    ];
    let total = parts.iter().map(|part| part.2).sum::<u64>().max(1);
    // Far beyond the budget there is nothing more to see.
    let left = verdict.time_to_loss_seconds.filter(|&left| left <= 2 * total);
    let (shown, lag) = (left.unwrap_or(2 * total), verdict.lag_seconds.unwrap_or(0));
    let scale = shown.max(total) + lag.min(2 * total);
    let cells = |seconds: u64| (seconds.min(2 * total) * WIDTH).div_ceil(scale) as usize;
    let budget: String =
        parts.iter().map(|(mark, _, seconds)| mark.repeat(cells(*seconds))).collect();
    let window = format!("{}{}", if left.is_some() { "├" } else { "…" }, "─".repeat(cells(shown)));
    let offset = window.chars().count().max(budget.chars().count());
    let to_loss = verdict.time_to_loss_seconds.map_or("no limit".to_owned(), span);
    let legend = parts.map(|(mark, name, seconds)| format!("{mark} {name} {}", span(seconds)));
    let lag_label = match verdict.lag_seconds {
        Some(seconds) => format!("{} behind", span(seconds)),
        None => "lag unknown".to_owned(),
    };
    vec![
        format!("        {:>offset$}▾ offset, {lag_label}", format!("time to loss: {to_loss} ")),
        format!("Window  {window:>offset$}●{}┤ now", "━".repeat(cells(lag))),
        format!("Budget  {budget:>offset$}"),
        format!("        {}", legend.join("   ")),
    ]
}
