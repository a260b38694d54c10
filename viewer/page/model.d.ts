// The types of the JSON that passes between the page's scripts and the viewer's Rust. They must match ../src/model.rs.

/** What the user has set: the option of each choice, and the hidden values of each filter. `width` is the charts'. */
export interface State {
  width: number;
  chosen: Record<string, string>;
  hidden: Record<string, string[]>;
}

/** All that the page shows for one state. */
export interface Page {
  files: string[];
  views: Choice | null;
  stores: { table: Table; sentence: string }[];
  answers: [sentence: string, winner: string][];
  notices: string[];
  sentences: string[];
  scope: string;
  advice: { title: string; remarks: string[]; code: string }[];
  warnings: string[];
  filters: Filter[];
  choices: Choice[];
  lists: Table[];
  charts: Chart[];
  tables: Table[];
}

/** A setting with several options, of which the one at the index `selected` holds. */
export interface Choice {
  name: string;
  label: string;
  options: [value: string, text: string][];
  selected: number;
}

/** A property of cases, such as the codec, and the values of it that the user can hide. */
export interface Filter {
  name: string;
  values: [value: string, text: string][];
}

/** A finished chart. `name` goes into the name of its download. */
export interface Chart {
  name: string;
  title: string;
  svg: string;
}

/** One page of a table. A column's `sort` is the value to choose for sorting by it, and `sorted` its `aria-sort`. */
export interface Table {
  name: string;
  title: string;
  note: string;
  columns: { name: string; tip: string; numeric: boolean; sort: string | null; sorted: string | null }[];
  rows: Row[];
  pages: Choice | null;
}

/** A table's row. A click shows the samples of the case in `opens`, or makes the choices in `leads`. */
export interface Row {
  cells: string[];
  tips: Record<number, string>;
  opens: [run: number, index: number] | null;
  leads: Record<string, string> | null;
}

/** The details of one case, which are shown under its row. */
export interface Samples {
  facts: [name: string, text: string][];
  table: Table;
}

/** What the controls can ask of the page. */
export interface Actions {
  choose(chosen: Record<string, string>): void;
  hide(filter: string, values: string[]): void;
  samples(run: number, index: number): Samples;
}
