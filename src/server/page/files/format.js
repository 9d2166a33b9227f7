export const count = (number) => Math.round(number).toLocaleString("en-US");

export const percent = (share) => `${Math.round(100 * share)}%`;

export const duration = (seconds) => (seconds < 1 ? `${Math.round(1000 * seconds)} ms` : `${seconds.toFixed(1)} s`);
