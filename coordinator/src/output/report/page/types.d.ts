// What document.rs writes. Run, Finding, FleetNode and Cell are parts of `--format json`.

type Status = "ok" | "skipped" | "cancelled" | "lost" | "timeout" | "failed";

interface RunReport {
  version: string;
  run: Run;
  took: string | null;
  coverage: string;
  pairs: PairCoverage;
  headline: string;
  /** Empty if the diagnosis succeeded, and null until it has ended. */
  failure: string | null;
  findings: Finding[];
  acceptance: Acceptance | null;
  retest: Retest | null;
  /** The verdict's warnings, which `notes` lacks. */
  cautions: string[];
  notes: string[];
  nodes: FleetNode[];
  /** By node and GPU. */
  rails: number[][];
  /** By node and RDMA port. A node that never joined is presumed to have those of the others. */
  ports: string[][];
  portRails: number[][];
  railCount: number;
  /** How many times worse than typical a value must be for each shade, from "better" on. */
  thresholds: number[];
  /** `Expected::NEGLIGIBLE`. */
  negligible: number;
  /** One for each spec. That of a group's has no cells. */
  sheets: Sheet[];
  groups: GroupTable[];
  collectives: { members: Members[]; peers: Peers[] };
  /** A blob of cells. */
  retests: number;
  retested: number;
  unmeasured: [heading: string, example: string][];
  leftOut: [heading: string, example: string][];
  warnings: [heading: string, example: string][];
  profile: { backends: string[]; kernels: Kernel[] } | null;
}

interface PairCoverage {
  between: number;
  possible: number;
  inside: number;
}

/** What a healthy cell measures, and the logarithm of the greatest factor that noise explains. */
interface Expected {
  typical: number;
  margin: number;
}

/** The most that a cell's hardware can carry. */
interface Peak {
  name: string;
  value: number;
}

/** What the plan allows a cell, at the reach that the cell has. */
interface Limit {
  reach: "node" | "leaf" | "spine";
  min: number | null;
  max: number | null;
}

/** A table as the terminal has it. */
type Columns = { title: string; cells: string[]; isNumber: boolean }[];

interface Acceptance {
  outcome: "accepted" | "not-accepted" | "incomplete";
  reasons: string[];
  date: string;
  nodes: string;
  measured: string[];
  notMeasured: string[];
  withoutLimit: string;
  limits: Columns;
  versions: string[];
}

interface Retest {
  /** The one that was retested. */
  run: number;
  headline: string;
  findings: { state: "cleared" | "still there" | "not checked"; finding: Finding }[];
  replacements: Replacement[];
}

interface Replacement {
  kind: string;
  name: string;
  was: string;
  now: string;
}

interface Run {
  id: number;
  state: string;
  simulated: boolean;
  label: string | null;
  started: string | null;
  reason: string | null;
  missing_agents: number;
  coverage: Record<Status | "planned" | "excused", number>;
}

interface Finding {
  kind: string;
  subjects: string[];
  benchmark: string | null;
  summary: string;
  symptom: string;
  confirmed: boolean;
  factor: number | null;
  nodes: string[];
  /** Of a switch that serves one rail. */
  rail: number | null;
  parts: FaultyPart[];
}

interface FaultyPart {
  kind: string;
  role: "at-fault" | "link-end" | "candidate";
  name: string;
  identifiers: [label: string, value: string][];
}

interface FleetNode {
  name: string;
  absent: boolean;
  topology: string | null;
  labels: Record<string, string>;
  inventory: Inventory | null;
}

interface Inventory {
  hostname: string;
  cpu_model: string;
  cpus: number;
  memory_bytes: number;
  gpus: Gpu[];
  nics: Nic[];
  versions: Record<string, string>;
  rdma_ports: RdmaPort[];
}

interface Gpu {
  model: string;
  uuid: string;
  pci_address: string;
  serial: string | null;
  board_part_number: string | null;
  slot: string | null;
  vbios: string | null;
  pcie: { max_generation: number; width: number } | null;
}

interface Nic {
  name: string;
  rdma: boolean;
  up: boolean;
  gigabits_per_second: number | null;
  new_errors: number;
  guid: string | null;
  firmware: string | null;
  pci_address: string | null;
  slot: string | null;
}

interface RdmaPort {
  name: string;
  gpu: number | null;
  guid: string | null;
  firmware: string | null;
  pci_address: string | null;
}

/** One benchmark with one set of parameters. */
interface Sheet {
  benchmark: string;
  summary: string;
  meaning: string;
  unit: string;
  onNic: boolean;
  isPair: boolean;
  isBurnIn: boolean;
  higherIsBetter: boolean;
  params: { name: string; value: string; bytes: number | null; isSize: boolean }[];
  /** Among its benchmark's sheets, 0 is the most informative. */
  rank: number;
  ended: number;
  pairs: PairCoverage | null;
  /** Those that have a value. */
  tiers: Tier[];
  planes: Plane[];
  /** A blob of cells. */
  details: number;
  detailed: number;
}

/** One benchmark and kind of group, as the terminal shows it. */
interface GroupTable {
  benchmark: string;
  meaning: string;
  params: string;
  facts: string[];
  table: Columns;
}

interface Members {
  name: string;
  nodes: number[];
  /** If they are all on one. */
  rail: number | null;
}

/** One sheet's groups of one shape. */
interface Peers {
  sheet: number;
  ranks: number;
  nodes: number;
  expected: Expected | null;
  range: [min: number, max: number] | null;
  ended: number;
  /** The worst first. The best may be left out. */
  cells: [members: number, value: number | null, gap: Status | null][];
}

interface Tier {
  tier: "local" | "near" | "far" | "cross-rail" | "in-node";
  /** Such as "across switches". */
  place: string;
  typical: number | null;
  margin: number;
  /** `factor` is how many times worse than typical the worst cell is shown. */
  range: { count: number; min: number; max: number; factor: number | null; shares: [number, number] | null };
}

/** A byte for each square's level, with a row for each block of nodes, and then one for its reference. */
interface Plane {
  kind: "nodes" | "rail" | "all-rails" | "cross-rail" | "inside" | "gpus" | "hosts";
  rail?: number;
  block: number;
  columns: number;
  levels: number[];
  references: { expected: Expected | null; peak: Peak | null; limit: Limit | null }[];
  error: number;
  blob: number;
}

interface Endpoint {
  node: string;
  gpu: number | null;
  nic?: string;
}

interface Cell {
  sheet: number;
  /** Of a retest, or 0. */
  turn: number;
  peak: Peak | null;
  limit: Limit | null;
  expected: Expected | null;
  /** Its `from` and `to` are then only its first and last members. */
  group: { name: string; ranks: number } | null;
  from: Endpoint;
  to: Endpoint | null;
  status: Status;
  failure: string | null;
  reason: string | null;
  value: number | null;
  stats: Record<"count" | "min" | "p50" | "mean" | "p99" | "max" | "stddev", number | null> | null;
  path: string | null;
  timer: string | null;
  atomics_by: string | null;
  world_size: number | null;
  shared: boolean;
  warnings: string[];
  metrics: Record<string, number>;
  from_nic: string | null;
  to_nic: string | null;
  from_address: string | null;
  to_address: string | null;
  from_gpu_conditions: Conditions | null;
  to_gpu_conditions: Conditions | null;
}

interface Conditions {
  sm_clock_mhz: number | null;
  throttle_reasons: string[];
  pcie: { generation: number; width: number } | null;
  ecc_uncorrected: number | null;
}

interface Kernel {
  name: string;
  count: number;
  min_us: number;
  max_us: number;
  mean_us: number;
  total_us: number;
  share: number;
}

// What the page makes of that.

type Square = [row: number, column: number];

/** An endpoint by its place in the fleet. */
interface End {
  node: number;
  rail: number | null;
}

interface Axis {
  length: number;
  label(index: number): string;
  /** The nodes in one step along it, or 0 if it does not run along nodes. */
  block: number;
}

/** A way to lay some of a sheet's planes out as one picture. */
interface View {
  key: string;
  title: string;
  explanation: string;
  planes: Plane[];
  rows: Axis;
  columns: Axis;
  name(square: Square): string;
  /** The node that a square is from, and the node or the plane's column that it is to. */
  from(row: number, column: number): number;
  to(row: number, column: number): number;
  /** Null for a cell that it does not show. */
  place(from: End, to: End | null): Square | null;
}

interface Shaded {
  value: number | null;
  expected: Expected | null;
  shade: number;
}

/** One plane's part in a square. */
interface Reading extends Shaded {
  plane: Plane;
  peak: Peak | null;
  limit: Limit | null;
  status: Status;
}

/** A part, the parts of a finding, or the two ends of a link. */
interface Subject {
  name: string;
  ends: End[];
  isLink: boolean;
}

/** A reading with its place. */
interface Spot {
  from: End;
  to: End | null;
  reading: Reading;
}

/** A subject's cells of one kind, in one sheet. */
interface Flow {
  sheet: Sheet;
  kind: "sent" | "received" | "inside" | "alone";
  spots: Spot[];
  /** Those that have a value. */
  measured: Spot[];
  median: Spot | undefined;
  /** How many times worse than typical they are as a rule, or 0 if none has a value. */
  factor: number;
}

/** The flow whose curve is drawn against the fleet's. */
interface Trace {
  subject: Subject;
  kind: Flow["kind"];
}

interface Curve {
  name: string;
  /** `size` is an index into the chart's sizes. */
  points: { size: number; value: number; band?: [number, number] }[];
  /** The fleet's curves have none, and are numbered. */
  series?: "part" | "back";
}

interface Dot {
  node: number;
  value: number;
  shade: number;
}

/** Of an address. A null one is left out. */
type Fields = Record<string, string | number | null>;

/** A view with its data unpacked. */
interface Picture {
  sheet: Sheet;
  view: View;
  /** Row by row. */
  shades: Uint8Array;
  /** The worst first. */
  readings(square: Square): Reading[];
  /** Those that were kept whole, and the retests. */
  cells(square: Square): Cell[];
}

/** Which squares a canvas shows, in CSS pixels. */
interface Frame {
  left: number;
  top: number;
  width: number;
  height: number;
  /** The row and column at the top left, and the size of a square. */
  origin: Square;
  size: Square;
}
