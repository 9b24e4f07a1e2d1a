// Deletes a customer's orders when the customer is deleted or expires. They all go, or none does.

function OnDelete(meta) {
  const customer = meta.id;
  const removed = DELETE FROM shop.sales.orders WHERE customer = $customer RETURNING META().id;
  log("removed the orders of", customer, Array.from(removed, (order) => order.id));
}
