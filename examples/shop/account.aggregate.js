// A customer's money. Each account is one stream, account-ID.
/** @type {Annals.Aggregate<{ balance: number }>} */
export default {
  initial: () => ({ balance: 0 }),
  commands: {
    Deposit: (_, { amount }) => [{ type: "Deposited", data: { amount: cents(amount) } }],
    Withdraw: (state, { amount }) =>
      cents(amount) > state.balance ? reject("insufficient funds") : [{ type: "Withdrew", data: { amount } }],
  },
  on: {
    Deposited(state, { data }) {
      state.balance += data.amount;
    },
    Withdrew(state, { data }) {
      state.balance -= data.amount;
    },
  },
  reverse: {
    Deposited: ({ data }) => ({ command: "Withdraw", data }),
    Withdrew: ({ data }) => ({ command: "Deposit", data }),
  },
};

/** @type {(amount: any) => number} */
const cents = (amount) => (Number.isSafeInteger(amount) && amount > 0 ? amount : reject("the amount must be a positive number of cents"));
