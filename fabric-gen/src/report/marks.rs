//! Marks the causes that `status` has found on a diagram.

use serde::Serialize;

use crate::model::NodeId;

/// How far along a link its number stands. Lines cross most in the middle.
const ALONG: f64 = 0.3;
const BADGE_PITCH: f64 = 20.0;

/// What one cause is about.
pub struct Mark {
    pub nodes: Vec<NodeId>,
    pub links: Vec<[NodeId; 2]>,
    pub is_fault: bool,
}

/// A switch's box, or the frame of one that is not drawn.
#[derive(Clone, Copy)]
pub struct Spot {
    pub middle: [f64; 2],
    pub half_size: [f64; 2],
}

#[derive(Serialize)]
pub struct Drawn {
    /// Its place in the list of causes.
    number: usize,
    is_fault: bool,
    /// An SVG path round its nodes and along its links.
    path: String,
    badge: [f64; 2],
}

pub fn draw(marks: &[Mark], spot: impl Fn(NodeId) -> Option<Spot>) -> Vec<Drawn> {
    let mut drawn: Vec<Drawn> = Vec::new();
    for (mark, number) in marks.iter().zip(1..) {
        let (mut path, mut first) = (String::new(), None);
        // A link to what the diagram lacks, such as a host or an external router, marks its switch.
        let loose =
            mark.links.iter().filter(|[a, b]| a == b || spot(*a).is_none() || spot(*b).is_none());
        for Spot { middle: [x, y], half_size: [width, height] } in
            mark.nodes.iter().chain(loose.flatten()).filter_map(|&id| spot(id))
        {
            let [width, height] = [width + 2.0, height + 2.0];
            path += &format!(
                "M{:.1} {:.1}h{:.1}v{:.1}h{:.1}Z",
                x - width,
                y - height,
                2.0 * width,
                2.0 * height,
                -2.0 * width
            );
            first.get_or_insert([x, y - height - 10.0]);
        }
        for (a, b) in
            mark.links.iter().filter(|[a, b]| a != b).filter_map(|&[a, b]| spot(a).zip(spot(b)))
        {
            let edge = |from: Spot, to: Spot| {
                let way = (to.middle[1] - from.middle[1]).clamp(-1.0, 1.0);
                [from.middle[0], from.middle[1] + way * from.half_size[1]]
            };
            let ([x, y], [to_x, to_y]) = (edge(a, b), edge(b, a));
            path += &format!("M{x:.1} {y:.1}L{to_x:.1} {to_y:.1}");
            first.get_or_insert([x + ALONG * (to_x - x), y + ALONG * (to_y - y)]);
        }
        let Some(mut badge) = first.map(|point| point.map(f64::round)) else { continue };
        let is_taken = |[x, y]: [f64; 2]| {
            drawn.iter().any(|it| (it.badge[0] - x).hypot(it.badge[1] - y) < BADGE_PITCH)
        };
        while is_taken(badge) {
            badge[0] += BADGE_PITCH;
        }
        drawn.push(Drawn { number, is_fault: mark.is_fault, path, badge });
    }
    drawn
}
