// server-everything listens on every interface, and has no option for the address.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, callback) {
  return listen.call(this, Number(port), "127.0.0.1", () => {
    const { address, port } = this.address();
    console.log(`Bound to ${address}:${port}`);
    callback?.();
  });
};
