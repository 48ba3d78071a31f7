// What the user has used and spent, and a bar for each budget that applies to them.

import { byId, element } from "./dom.js";
import { count, dollars, plural } from "./wording.js";

/** @import { Me } from "../../sdk/js/src/index.js" */

/** @param {Me} me */
export function showUsage(me) {
  const { usage, limits, plans, tenantBudget } = me;
  const today = [plural(usage.tokens, "token"), plural(usage.turns, "turn")];
  if (usage.cost) today.push(dollars(usage.cost));
  const lines = [`Today: ${today.join(", ")}`];
  if (usage.monthCost && !limits.costPerMonth) lines.push(`This month: ${dollars(usage.monthCost)}`);
  if (plans.length) lines.push(`Plan: ${plans.join(", ")}`);
  byId("usage").replaceChildren(
    ...lines.map((line) => element("p", {}, line)),
    ...budgetBars("", me, usage),
    ...(tenantBudget ? budgetBars("Organisation: ", tenantBudget, usage) : []),
  );
}

/**
 * @param {string} whose
 * @param {NonNullable<Me["tenantBudget"]>} budget
 * @param {Me["usage"]} resets
 */
function budgetBars(whose, { usage, limits }, { resetsAt, monthResetsAt }) {
  const budgets = [
    { used: usage.tokens, limit: limits.tokensPerDay, format: count, period: "tokens today", renewal: resetsAt },
    { used: usage.cost, limit: limits.costPerDay, format: dollars, period: "today", renewal: resetsAt },
    { used: usage.monthCost, limit: limits.costPerMonth, format: dollars, period: "this month", renewal: monthResetsAt },
  ];
  return budgets
    .filter(({ limit }) => limit > 0)
    .map(({ used, limit, format, period, renewal }) =>
      element(
        "label",
        { title: `Resets ${new Date(renewal * 1000).toLocaleString()}`, class: used >= limit ? "spent" : "" },
        `${whose}${format(used)} of ${format(limit)} ${period}`,
        element("progress", { value: String(used / limit) }),
      ),
    );
}
