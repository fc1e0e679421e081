//! Stages loads in shared memory. The block's lanes copy a tile in the order in which it lies in global memory, and after
//! a barrier each reads the elements of its own positions. That coalesces both sides of a transpose.

use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::{Load, Value, ValueId};
use hotfuse_ir::loops::{self, Inst, Reg, Scope, Shared, Stmt, Store, Type};
use hotfuse_ir::schedule::StagedTile;

use super::loads::aligned_run;
use super::site::Site;
use super::space::Position;

/// The tiles that are in shared memory, each with the number of its buffer there.
pub(super) struct Staging(Vec<(StagedTile, usize)>);

impl Staging {
    /// Copies the schedule's tiles, and waits for the whole block to have done so.
    pub fn fill(site: &mut Site) -> Self {
        let mut staged = Vec::new();
        for tile in site.map.schedule.staged_tiles(site.map.kernel) {
            let (dtype, len) = (site.map.kernel[tile.load].dtype, tile.padded.iter().product::<u64>() as u32);
            let start = site.code.free_shared().next_multiple_of(dtype.bytes() as u32);
            let buffer = site.code.shared(Shared { dtype, start, len });
            copy(site, &tile, buffer);
            staged.push((tile, buffer));
        }
        // This is no fence, so the other loads are in flight while the block waits.
        if !staged.is_empty() {
            site.code.push(Stmt::Barrier(Scope::Block));
        }
        Self(staged)
    }

    /// A load's element at one position, if that load is staged.
    pub fn read(&self, site: &mut Site, id: ValueId, position: Position) -> Option<Reg> {
        let (tile, buffer) = self.0.iter().find(|(tile, _)| tile.load == id)?;
        let offsets: Vec<_> = tile.dims.iter().map(|&dim| site.map.space.offset(dim, position)).collect();
        let from = site.code.shared_address(*buffer, &Index::flatten(&offsets, &tile.padded));
        Some(site.code.load_shared(from))
    }
}

/// One element of a tile.
struct Element {
    /// Where it is in global memory.
    from: Index,
    /// Whether it exists there, and is needed.
    wanted: Mask,
    /// Where it goes in shared memory.
    to: Index,
}

fn load_of<'a>(site: &Site<'a>, tile: &StagedTile) -> &'a Load {
    let Value::Load(load) = &site.map.kernel[tile.load].value else { unreachable!("a tile is of a load") };
    load
}

/// The element that has this number in the tile's row-major order.
fn element(site: &Site, tile: &StagedTile, number: &Index) -> Element {
    let (load, own) = (load_of(site, tile), number.unflatten(&tile.extents));
    let offset =
        |dim| tile.dims.iter().position(|&it| it == dim).map_or(0.into(), |place| own[place].clone());
    let (coords, inside) = site.map.space.at_offsets(site.map.axes_of(tile.load), offset);
    let locate = |index: &Index| index.substitute(&|var| coords[var.id].clone());
    Element {
        from: locate(&load.at),
        wanted: load.valid.and(&load.needed).map(locate).and(&inside),
        to: Index::flatten(&own, &tile.padded),
    }
}

/// The lanes take the tile's runs in turn. A run is as long as an aligned access whose elements are wanted alike.
fn copy(site: &mut Site, tile: &StagedTile, shared: usize) {
    let buffer = &site.map.kernel.buffers[load_of(site, tile).buffer];
    let (lanes, len) = (i64::from(site.map.schedule.lanes()), tile.extents.iter().product::<u64>() as i64);
    let lane = site.code.pure(Inst::Lane, Type { dtype: site.code.index, vector: false }, 0);
    let lane = site.code.bind(lane, lanes as u64);
    let starts = |run: i64| {
        (0..len).step_by((lanes * run) as usize).map(|first| lane.clone() * run + first).collect::<Vec<_>>()
    };
    let widest =
        site.code.target.aligned_access_bytes.expect("a device with shared memory aligns its accesses");
    let is_whole = |run: i64, start: &Index| {
        let (first, others) = (element(site, tile, start), (1..run).map(|step| (start.clone() + step, step)));
        let (aligned, place) = aligned_run(buffer, &first.from, widest);
        let mut others = others.map(|(number, step)| (element(site, tile, &number), step));
        aligned >= run
            && place % run == 0
            && others
                .all(|(next, step)| next.from == first.from.clone() + step && next.wanted == first.wanted)
    };
    let runs = (1..=(u64::from(widest) / buffer.dtype.bytes()).ilog2()).rev().map(|bits| 1 << bits);
    let mut runs = runs.filter(|run| len % (lanes * run) == 0);
    let run = runs.find(|&run| starts(run).iter().all(|start| is_whole(run, start))).unwrap_or(1);

    let (number, ty) = (site.code.buffer(buffer), Type { dtype: buffer.dtype, vector: false });
    for start in starts(run) {
        let (first, in_tile) =
            (element(site, tile, &start), Mask::from(Condition::less(start.clone(), len.into())));
        let from = site.code.address(number, &first.from, 0, run as u32);
        let when = site.code.guard(&first.wanted.and(&in_tile));
        let loaded = site.code.pure(Inst::Load(loops::Load { from, when, clip: None }), ty, 0);
        for step in 0..run {
            let value =
                if run == 1 { loaded } else { site.code.pure(Inst::Element(loaded, step as u32), ty, 0) };
            let to = element(site, tile, &(start.clone() + step)).to;
            let (to, when) = (site.code.shared_address(shared, &to), site.code.guard(&in_tile));
            site.code.push(Stmt::Store(Store {
                to,
                values: [value][..].into(),
                when,
                lanes: None,
                streams: false,
            }));
        }
    }
}
