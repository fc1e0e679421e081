// The threads of this warp that write where this one does, as bits. There are none if it does not write.
template <class Index> DEVICE u32 peers_at(Index at, bool when, u32 members = 0xffffffff) {
    const u32 alike = matching(at, members), writing = voting(when, members);
    return when ? alike & writing : 0;
}

DEVICE bool is_last_of(u32 peers) { return peers >> threadIdx.x % 32 == 1; }
