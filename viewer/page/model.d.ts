// The shapes of ../src/model.rs.

export interface State {
  width: number;
  chosen: Record<string, string>;
  hidden: Record<string, string[]>;
}

export interface Page {
  files: string[];
  views: Choice | null;
  answers: [sentence: string, winner: string][];
  notices: string[];
  sentences: string[];
  scope: string;
  advice: { title: string; blocks: string[]; code: string }[];
  warnings: string[];
  filters: Filter[];
  choices: Choice[];
  lists: Table[];
  charts: Chart[];
  tables: Table[];
}

export interface Choice {
  name: string;
  label: string;
  options: [value: string, text: string][];
  selected: number;
}

export interface Filter {
  name: string;
  values: string[];
}

export interface Chart {
  name: string;
  title: string;
  svg: string;
}

export interface Table {
  name: string;
  title: string;
  note: string;
  columns: { name: string; numeric: boolean; sort: string | null; sorted: string | null }[];
  rows: Row[];
  pages: Choice | null;
}

export interface Row {
  cells: string[];
  opens: [run: number, index: number] | null;
  leads: Record<string, string> | null;
}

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
